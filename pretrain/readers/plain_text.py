"""The documents of a plain text, in chunks of a bounded size."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pretrain.files import Stamp, stamp_of
from pretrain.readers.chunks import CHUNK_CHARACTERS, Chunk, cut
from pretrain.readers.decoding import InputFile, fragments_of, is_broken
from pretrain.readers.log import ReadingLog

_SAMPLED_LINES, _SAMPLED_CHARACTERS = 5000, 2_000_000
# Paragraphs and chapters have a blank line every hundred lines or sooner.
_LINES_FOR_A_BREAK = 200
_STRAY_BREAKS, _LINES_FOR_A_STRAY_BREAK = 2, 25  # such as that under a title


def has_a_document_a_line(file: InputFile) -> bool:
    """Return whether the start of a plain text has several lines, and almost no blank ones."""
    return _lacks_blank_lines(file.path.absolute(), stamp_of(file.path), file.encoding)


@lru_cache(256)
def _lacks_blank_lines(path: Path, _: Stamp | None, encoding: str) -> bool:
    lines = breaks = characters = 0
    is_filled = follows_a_blank = False
    # The log lets broken lines pass. The reader reports them.
    for fragment in fragments_of(InputFile(path, "text", encoding, "data", ReadingLog(most_bad=1))):
        if fragment.strip() and not is_filled:
            breaks += bool(lines and follows_a_blank)
            lines, is_filled = lines + 1, True
        if fragment.endswith("\n"):
            follows_a_blank, is_filled = not is_filled, False
        if (
            lines >= _SAMPLED_LINES
            or (characters := characters + len(fragment)) > _SAMPLED_CHARACTERS
        ):
            break
    needed = _LINES_FOR_A_STRAY_BREAK if breaks <= _STRAY_BREAKS else _LINES_FOR_A_BREAK
    return lines > 1 and lines >= needed * breaks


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
