"""JSONL: one document a line, in a named field, with optional span annotations."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pretrain.data.passages import PASSAGE_CHARACTERS, Passage, cut
from pretrain.errors import UserError, require
from pretrain.words.encoded import Span

LONGEST_RECORD = 64_000_000  # characters
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def record_passages(
    path: Path, fragments: Iterable[str], text_field: str, annotations: str | None
) -> Iterator[Passage]:
    for number, line in _lines(path, fragments):
        if not line.strip():
            continue
        try:
            record = _parse(line)
            text = _text(record, text_field)
            spans = _spans(record.get(annotations), text) if annotations else []
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        yield from _divided(text.rstrip(), spans)


def _lines(path: Path, fragments: Iterable[str]) -> Iterator[tuple[int, str]]:
    number, parts, length = 1, [], 0
    for fragment in fragments:
        parts.append(fragment)
        length += len(fragment)
        require(
            length <= LONGEST_RECORD,
            f"{path}, line {number} is over the limit of {LONGEST_RECORD:,} characters for a "
            "record. Put each document on a line of its own.",
        )
        if fragment.endswith("\n"):
            yield number, "".join(parts)
            number, parts, length = number + 1, [], 0
    yield number, "".join(parts)


def _parse(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise UserError(f"this is not JSON ({reason}). Each line must be one object.") from None
    if not isinstance(record, dict):
        raise UserError('each line must be an object, such as {"text": "..."}.')
    return record


def _text(record: dict[str, Any], field: str) -> str:
    if field not in record:
        raise UserError(
            f"there is no field {field!r}, only {', '.join(map(repr, list(record)[:20]))}. "
            "Name the right one with data.text_field."
        )
    text = "" if record[field] is None else record[field]
    if not isinstance(text, str):
        raise UserError(f"the field {field!r} is not a string. Check data.text_field.")
    # An emoji cut in half, which JSON can spell and no tokenizer can read.
    return _HALF_A_CHARACTER.sub("\ufffd", text)


def _spans(annotations: Any, text: str) -> list[Span]:
    if annotations is None:
        return []
    require(isinstance(annotations, list), "masking.annotations must name a list of spans.")
    return sorted(_span(annotation, text) for annotation in annotations)


def _span(annotation: Any, text: str) -> Span:
    match annotation:
        case (
            [int(start), int(stop)]
            | [int(start), int(stop), str()]
            | {"start": int(start), "end": int(stop)}
        ) if 0 <= start < stop <= len(text):
            marked = text[start:stop]
        case _:
            raise UserError(
                f"{str(annotation)[:80]} is not a span of the text's {len(text)} characters. Write "
                '[start, end] or {"start": ..., "end": ...}, from 0 and with the end excluded.'
            )
    if isinstance(annotation, dict) and annotation.get("text", marked) != marked:
        raise UserError(
            f"characters {start} to {stop} are {marked[:80]!r}, not {annotation['text']!r}. Spans "
            "count characters, not bytes or tokens, from 0 and with the end excluded."
        )
    return stop - len(marked.lstrip()), start + len(marked.rstrip())


def _divided(text: str, spans: list[Span]) -> Iterator[Passage]:
    start, opening = 0, True
    spans.reverse()
    while start < len(text):
        stop = start + PASSAGE_CHARACTERS
        stop = start + cut(text[start:stop]) if stop < len(text) else len(text)
        inside = []
        while spans and spans[-1][0] < stop:
            inside.append(spans.pop())
            stop = max(stop, min(inside[-1][1], start + 2 * PASSAGE_CHARACTERS))
        if text[start:stop].strip():
            shifted = tuple((first - start, min(end, stop) - start) for first, end in inside)
            yield Passage(text[start:stop], opening, shifted)
            opening = False
        start = stop
