"""The documents of a plain text, in chunks of a bounded size."""

from collections.abc import Iterable, Iterator

from pretrain.readers.chunks import CHUNK_CHARACTERS, Chunk, cut
from pretrain.readers.decoding import InputFile, is_broken


def readable(file: InputFile, fragments: Iterable[str]) -> Iterator[str]:
    """Skip the broken lines of a plain text. The document around such a line stays one."""
    number, opening = 1, True
    for fragment in fragments:
        if not is_broken(file, number, fragment):
            yield fragment
        elif not opening:
            yield "\n" if fragment.endswith("\n") else " "
        number += (opening := fragment.endswith("\n"))


def text_chunks(fragments: Iterable[str], line_is_document: bool) -> Iterator[Chunk]:
    pending = ""
    starts_document = True
    line_is_blank = True
    for fragment in fragments:
        stripped, ends_line = fragment.rstrip(), fragment.endswith("\n")
        line_is_blank = line_is_blank and not stripped
        pending += stripped + "\n" if ends_line else fragment
        while len(pending) > CHUNK_CHARACTERS:
            end = cut(pending[:CHUNK_CHARACTERS])
            text, pending = pending[:end], pending[end:]
            if text.strip():
                yield Chunk(text, starts_document)
                starts_document = False
        if ends_line:
            if line_is_blank or line_is_document:
                if pending.strip():
                    yield Chunk(pending.rstrip(), starts_document)
                pending, starts_document = "", True
            line_is_blank = True
    if pending.strip():
        yield Chunk(pending.rstrip(), starts_document)
