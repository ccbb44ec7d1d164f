"""Finding a field in a record: by a name in any letter case, or by a path with dots."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

_CONTENT = "content"  # of each message of a chat


class Gathered(list[Any]):
    """The several values of a nested field, such as one from each item of a list."""


@lru_cache(1024)
def folded(name: str) -> str:
    """Return a field's name as it is compared, so that `Text Pair` matches `text_pair`."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def values_for(field: str, record: Mapping[str, Any]) -> list[Any]:
    """Return the value of each key that names the field. One that is spelt exactly so wins.

    If none does, `a.b` is the field `b` inside `a`.
    """
    if field in record:
        return [record[field]]
    found = [value for key, value in record.items() if folded(key) == folded(field)]
    outer, _, inner = field.partition(".")
    if found or not inner:
        return found
    return [value for each in values_for(outer, record) for value in _inside(each, inner)]


def _inside(value: Any, field: str) -> list[Any]:
    if isinstance(value, Mapping):
        return [Gathered(v) if isinstance(v, list) else v for v in values_for(field, value)]
    if not isinstance(value, list):
        return []
    found = [_inside(item, field) if isinstance(item, Mapping) else [] for item in value]
    # An item that lacks the field keeps its place, so that words and tags stay side by side.
    own = (each for values in found for each in values or [None])
    items = (item for each in own for item in (each if isinstance(each, list) else [each]))
    return [Gathered(items)] if any(found) or not value else []


def as_one_text(value: Any) -> Any:
    """Join a chat's messages, or a nested field's texts, by line ends. Leave any other value."""
    if isinstance(value, list) and not isinstance(value, Gathered) and value:
        value = next(iter(_inside(value, _CONTENT)), value)
    if isinstance(value, Gathered) and all(isinstance(each, str | None) for each in value):
        return "\n".join(filter(None, value))
    return value


def names_in(record: Mapping[str, Any], fields: Iterable[str]) -> dict[str, None]:
    """Return the record's keys, and those of the `fields` that are nested in it."""
    nested = (field for field in fields if "." in field and values_for(field, record))
    return dict.fromkeys([*record, *nested])


def outer_names(fields: Iterable[str]) -> set[str]:
    """Return the folded names of the keys that may hold these fields."""
    return {folded(name) for field in fields for name in (field, field.partition(".")[0])}
