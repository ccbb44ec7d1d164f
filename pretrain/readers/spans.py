"""Spans of a text by character, as annotation tools write them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pretrain.errors import UserError, require
from pretrain.readers.fields import folded

_STARTS, _ENDS = ("start", "startoffset", "startchar", "begin"), ("end", "endoffset", "endchar")
_LABELS = ("label", "labels", "type", "entitytype", "entitygroup", "category", "tag", "entity")
_TEXTS = ("text",)
_HOW = "Spans count characters, not bytes or tokens, from 0 and with the end excluded."


class Annotation(NamedTuple):
    start: int
    stop: int
    label: Any = None
    text: Any = None  # that the file says lies there


def annotations_in(value: Any) -> list[Annotation]:
    """Read a list of spans, or CLUENER's mapping from types to names to inclusive offsets."""
    if isinstance(value, Mapping):
        return list(_by_type_and_name(value))
    require(isinstance(value, list | tuple), f"{str(value)[:80]} is not a list of spans.")
    return list(map(_annotation, value))


def checked_span(annotation: Annotation, text: str) -> Annotation:
    """Refuse a span that does not fit its text. Return it without spaces at its edges."""
    start, stop, _, named = annotation
    require(
        0 <= start < stop <= len(text),
        f"[{start}, {stop}] is not a span of the text's {len(text)} characters. {_HOW}",
    )
    marked = text[start:stop]
    require(
        named is None or str(named).strip() == marked.strip(),
        f"characters {start} to {stop} are {marked[:80]!r}, not {str(named)[:80]!r}. {_HOW}",
    )
    return annotation._replace(start=stop - len(marked.lstrip()), stop=start + len(marked.rstrip()))


def _annotation(written: Any) -> Annotation:
    parts = written
    if isinstance(written, Mapping):
        fields = {folded(key): value for key, value in written.items() if value is not None}
        parts = [
            next((fields[name] for name in names if name in fields), None)
            for names in (_STARTS, _ENDS, _LABELS, _TEXTS)
        ]
    match parts:
        case [start, stop, *rest] if len(rest) <= 2 and _is_offset(start) and _is_offset(stop):
            return Annotation(int(start), int(stop), *rest)
    raise UserError(
        f"{str(written)[:80]} is not a span. Write [start, end, label] or "
        '{"start": ..., "end": ..., "label": ...}.'
    )


def _by_type_and_name(types: Mapping[str, Any]) -> Iterator[Annotation]:
    # Parquet gives each record every key of the file, and null under those that it lacks.
    for label, names in ((key, each) for key, each in types.items() if each is not None):
        require(
            isinstance(names, Mapping) and all(isinstance(v, list | None) for v in names.values()),
            f'{str(names)[:80]} is not a span. Write {{"type": {{"name": [[first, last]]}}}}.',
        )
        for name, places in names.items():
            for start, last, *_ in map(_annotation, places or []):
                yield Annotation(start, last + 1, label, name)


def _is_offset(value: Any) -> bool:
    """Accept 4, and the 4.0 and "4" that a table or a list of one type makes of it."""
    if isinstance(value, float):
        return value.is_integer()
    return type(value) is int or (isinstance(value, str) and value.isdecimal() and len(value) < 20)
