"""Records: one document each, in a named field, with optional span annotations."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pretrain.arrays import Span
from pretrain.errors import UserError, require
from pretrain.readers.chunks import CHUNK_CHARACTERS, Chunk, cut
from pretrain.readers.decoding import InputFile
from pretrain.readers.fields import as_one_text, folded, values_for
from pretrain.readers.log import ReadingLog
from pretrain.readers.spans import annotations_in, checked_span

# So many at a file's start without the field, and it is taken for the wrong one.
_MOST_WITHOUT_THE_FIELD = 1000
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")

Record = tuple[int, Mapping[str, Any]]  # with its line or row


def record_chunks(
    file: InputFile,
    records: Iterable[Record],
    field: str,
    annotations: str | None = None,
    second_text: Callable[[Mapping[str, Any], str], str] | None = None,
) -> Iterator[Chunk]:
    """Yield each record's chunks. `second_text` reads a pair's, given the record and its first."""
    name, unit = str(file.path), file.unit
    for number, record, text in record_texts(
        name, unit, records, field, file.log, file.is_continued
    ):
        try:
            second = second_text(record, text) if second_text else ""
        except UserError as error:
            file.log.skip(f"{name}, {unit} {number}: {error}")
            continue
        try:
            marked = values_for(annotations, record) if annotations else []
            spans = _spans(marked[0], text) if marked else []
        except UserError as error:
            raise UserError(f"{name}, {unit} {number}: {error}") from None
        yield from divided(*_with_plain_line_ends(text, spans))
        if second:
            yield from divided(*_with_plain_line_ends(second, []), is_second=True)


def record_texts(
    name: str, unit: str, records: Iterable[Record], field: str, log: ReadingLog, seen: bool = False
) -> Iterator[tuple[int, Mapping[str, Any], str]]:
    """Yield each record's text, which may be empty. `seen` says if the field was seen before."""
    first, others = 0, dict[str, None]()
    for count, (number, record) in enumerate(records):
        values = values_for(field, record)
        seen = seen or bool(values)
        if not seen:
            first, others = first or number, others | dict.fromkeys(record)
            if count >= _MOST_WITHOUT_THE_FIELD:
                break
        text = as_one_text(values[0]) if values else None
        if len(values) > 1 or not isinstance(text, str | None):
            trouble = "is there twice" if len(values) > 1 else "is not a string"
            log.skip(
                f"{name}, {unit} {number}: the field {field!r} {trouble}. Name one of "
                f"{listed(record)} with data.text_field.{_advice_for(field, text)}"
            )
            continue
        yield number, record, whole_characters(text or "")
    require(seen or not first, f"{name}, {unit} {first}: {no_such_field(field, others)}")


def _advice_for(field: str, value: Any) -> str:
    inner = value[0] if isinstance(value, list) and value else value
    if isinstance(inner, Mapping) and inner:
        return f" A dot reaches inside one, as in {listed(f'{field}.{key}' for key in inner)}."
    return " Join a list of ids or words with spaces." if isinstance(value, list) else ""


def whole_characters(text: str) -> str:
    """Replace half characters. JSON can spell half an emoji, which no tokenizer can read."""
    return _HALF_A_CHARACTER.sub("\ufffd", text)


def refuse_repeated_columns(place: str, header: list[str], fields: list[str]) -> None:
    for field in fields:
        require(
            header.count(field) == 1 or list(map(folded, header)).count(folded(field)) <= 1,
            f"{place}: several columns are named {field!r}. Rename the others.",
        )


def no_such_field(field: str, found: Iterable[str], group: str = "data") -> str:
    return (
        f"there is no field {field!r}, only {listed(found)}. "
        f"Name the right one with {group}.text_field."
    )


def listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:30])


def _spans(annotations: Any, text: str) -> list[Span]:
    if annotations is None:
        return []
    require(
        isinstance(annotations, list | Mapping), "masking.annotations must name a list of spans."
    )
    return sorted(checked_span(each, text)[:2] for each in annotations_in(annotations))


def _with_plain_line_ends(text: str, spans: list[Span]) -> tuple[str, list[Span]]:
    """Turn CRLF into LF, as in a text file, and move the spans to match."""
    dropped = [match.start() for match in re.finditer("\r\n", text)]
    moved = [
        (start - bisect_left(dropped, start), stop - bisect_left(dropped, stop))
        for start, stop in spans
    ]
    return text.replace("\r\n", "\n").rstrip(), moved


def divided(text: str, spans: list[Span], is_second: bool = False) -> Iterator[Chunk]:
    """Cut a document into chunks. A document without text gives one empty chunk."""
    if not text.strip():
        yield Chunk("", not is_second)
    start, opening = 0, True
    spans.reverse()
    while start < len(text):
        stop = start + CHUNK_CHARACTERS
        stop = start + cut(text[start:stop]) if stop < len(text) else len(text)
        inside = []
        while spans and spans[-1][0] < stop:
            inside.append(spans.pop())
            stop = max(stop, min(inside[-1][1], start + 2 * CHUNK_CHARACTERS))
        if text[start:stop].strip():
            shifted = tuple((first - start, min(end, stop) - start) for first, end in inside)
            yield Chunk(text[start:stop], opening and not is_second, shifted, opening and is_second)
            opening = False
        start = stop
