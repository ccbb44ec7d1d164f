"""A labelled example, and the texts, labels and lists in its record."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from pretrain.corpus.readers.records import whole_characters
from pretrain.errors import UserError, require

_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""


# As JSON or Python writes a list, or as NumPy does, without the commas.
_WRITTEN_LIST = re.compile(rf"\[\s*(?:(?>{_ITEM})\s*+,?\s*+)*+\]")


_FORMATTED_NUMBER = re.compile(r"-?\d{1,20}\.0+|-?\d(\.\d+)?E\+0\d", re.IGNORECASE)


class Example(NamedTuple):
    texts: list[str]  # a sentence, the two of a pair, or a sentence's words
    labels: list[str]  # one, or one for each word
    place: str  # in its file


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value != value  # NaN is pandas' missing value


def items_of(value: Any, field: str, place: str) -> list[Any]:
    """In a table's cell, a list is written out, or has spaces between its items."""
    if not isinstance(value, str):
        require(isinstance(value, list | None), f"{place}: {field!r} is not a list.")
        return value or []
    if not value.strip().startswith("["):
        return value.split()
    with suppress(ValueError, SyntaxError):
        if _WRITTEN_LIST.fullmatch(value.strip()):
            return [
                json.loads(item) if item.startswith('"') else ast.literal_eval(item)
                for item in re.findall(_ITEM, value)
            ]
    raise UserError(
        f"{place}: {field!r} is not a whole list as JSON or Python writes one: {value[:80]}"
    )


def text_of(value: Any, place: str) -> str:
    require(isinstance(value, str | int | float), f"{place}: {str(value)[:80]} is not a text.")
    return whole_characters(str(value)).strip()


def label_of(value: Any, field: str, place: str) -> str:
    """1, 1.0 and "1" are one label, since a spreadsheet turns each into the others."""
    require(
        not is_empty(value),
        f"{place}: {field!r} is missing or empty. Label the row, or remove it.",
    )
    require(
        not isinstance(value, list | dict) and not _WRITTEN_LIST.fullmatch(str(value).strip()),
        f"{place}: {field!r} is {str(value)[:80]}, and must be one name or number.",
    )
    label = unicodedata.normalize("NFKC", text_of(value, place))
    if label.lower() in ("true", "false"):
        return label.lower()
    is_whole = _FORMATTED_NUMBER.fullmatch(label) and Decimal(label) == int(Decimal(label))
    return str(int(Decimal(label))) if is_whole else label
