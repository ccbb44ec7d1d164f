"""Labelled examples: the texts, labels and lists in a record, and checks on a task's classes."""

import ast
import json
import logging
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.errors import UserError, require
from pretrain.readers.fields import as_one_text
from pretrain.readers.records import listed, whole_characters
from pretrain.tasks.marked_text import MarkedText

_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""


# As JSON or Python writes a list, or as NumPy does, without the commas.
_WRITTEN_LIST = re.compile(rf"\[\s*(?:(?>{_ITEM})\s*+,?\s*+)*+\]")


_FORMATTED_NUMBER = re.compile(r"-?\d{1,20}\.0+|-?\d(\.\d+)?E\+0\d", re.IGNORECASE)
MOST_LABELS = 10_000

FRACTION, _MOST_FRACTIONS = re.compile(r"-?\d*\.\d*[1-9]\d*"), 10
BETWEEN_LABELS = "\x1f"  # where one string holds the several labels of a text
LIST_SEPARATORS = "[,;|，；、]"


_OFTEN_NO_LABEL = ("-1", "-100", "-", "?", "na", "n/a", "#n/a", "nan", "null")

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    texts: list[str]  # a sentence, the two of a pair, or a sentence's words
    labels: list[str]  # one, or one for each word
    place: str  # in its file
    marked: MarkedText | None = None  # of entities, whose `texts` are then its atoms


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value != value  # NaN is pandas' missing value


def items_of(value: Any, field: str, place: str) -> list[Any]:
    """Read a list. In a table's cell, it is written out or has spaces between its items."""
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
    value = as_one_text(value)
    require(isinstance(value, str | int | float), f"{place}: {str(value)[:80]} is not a text.")
    return whole_characters(str(value)).strip()


def label_of(value: Any, field: str, place: str) -> str:
    """Read a label, as it is spelt."""
    require(
        not is_empty(value), f"{place}: {field!r} is missing or empty. Label the row, or remove it."
    )
    if isinstance(value, dict):
        inner = listed(f"{field}.{key}" for key in value)
        raise UserError(f"{place}: {field!r} has fields of its own. Name one of {inner}.")
    require(
        not isinstance(value, list) and not _WRITTEN_LIST.fullmatch(str(value).strip()),
        f"{place}: {field!r} is {str(value)[:80]}, and must be one name or number. For lists "
        "of labels, set task.kind=multi_label.",
    )
    return json.dumps(value) if isinstance(value, bool) else text_of(value, place)


def spelt(label: Any) -> str:
    """Return a label that was read from JSON as its file spells it."""
    return json.dumps(label) if isinstance(label, bool) else str(label)


def standard_form(label: str, of_numbers_too: bool = True) -> str:
    """Return what a label's spellings share. A spreadsheet turns 1 into 1.0, and true into TRUE."""
    label = unicodedata.normalize("NFKC", label)
    if label.lower() in ("true", "false"):
        return label.lower()
    is_whole = _FORMATTED_NUMBER.fullmatch(label) and Decimal(label) == int(Decimal(label))
    return str(int(Decimal(label))) if is_whole and of_numbers_too else label


def label_counts(examples: list[Example]) -> Counter[str]:
    return Counter(label for example in examples for label in example.labels)


def checked_classes(
    train: list[Example], validation: list[Example], path: Path, prefix: int = 0
) -> set[str]:
    """Check and return the training labels. `prefix` is the length of a tag's `B-`."""
    known, asked = label_counts(train), label_counts(validation)
    spellings: dict[str, str] = {}
    for label in known | asked:
        name = label[prefix:]
        other = spellings.setdefault(name.casefold(), name)
        require(
            other == name,
            f"The labels {other!r} and {name!r} differ only in letter case. Spell them alike, or "
            "rename one if they are two.",
        )
    require(
        2 <= len(known) <= MOST_LABELS,
        f"{path} has {len(known):,} different labels to train on ({listed([*known][:5])}); a task "
        f"needs from 2 to {MOST_LABELS:,}. Check task.label_field.",
    )
    if unseen := {label: count for label, count in asked.items() if label not in known}:
        require(
            sum(unseen.values()) <= asked.total() / 2,
            f"Most validation labels ({listed(unseen)}) are not among the training labels "
            f"({listed(known)}). Write the labels of both files alike.",
        )
        logger.warning("Validation labels that are never trained on: %s.", listed(unseen))
    return set(known)


def check_are_classes(labels: Counter[str], path: Path) -> None:
    """Refuse labels that seem to be scores or lists, where `task.kind` does not say."""
    fractions = [label for label in labels if FRACTION.fullmatch(label)]
    require(
        len(fractions) <= _MOST_FRACTIONS,
        f"{path} has labels such as {listed(fractions[:3])}, which look like scores. Set "
        "task.kind=regression if they are, or task.kind=sentences if they are codes of classes.",
    )
    parts = {
        label: {p.strip() for p in re.split(LIST_SEPARATORS, label)} - {""} for label in labels
    }
    uses = Counter(part for own in parts.values() for part in own)
    if lists := [n for n, own in parts.items() if len(own) > 1 and max(uses[p] for p in own) > 1]:
        message = (
            f"{path} has labels such as {listed(lists[:3])}, which look like lists. Set "
            "task.kind=multi_label if they are, task.kind=regression for numbers, or "
            "task.kind=sentences if each is one class."
        )
        require(not any(parts[each] <= labels.keys() for each in lists), message)
        logger.warning("%s", message)


def sorted_labels(labels: set[str]) -> list[str]:
    """Sort labels, with numbers by their value, so that label 10 has id 10."""
    forms = {label: standard_form(label) for label in labels}
    return sorted(labels, key=lambda n: (int(forms[n]) if forms[n].isdecimal() else -1, n))


def warn_of_odd_classes(counts: Counter[str], missing_too: bool = True) -> None:
    missing = [label for label in counts if standard_form(label).casefold() in _OFTEN_NO_LABEL]
    if missing_too and missing and len(counts) > 2:
        logger.warning(
            "%s is trained on and scored as a class. If it means no label, remove those rows.",
            listed(missing),
        )
    if once := [label for label, count in counts.items() if count == 1]:
        logger.warning(
            "Classes with one example, as a misspelling, a title or a row of totals gives: %s.",
            listed(once),
        )
