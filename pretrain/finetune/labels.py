"""The classes of a classification task, with checks for labels that are mistakes."""

import logging
import re
from collections import Counter
from pathlib import Path

from pretrain.corpus.readers.records import listed
from pretrain.errors import require
from pretrain.finetune.examples import Example

MOST_LABELS = 10_000


_OFTEN_NO_LABEL = ("-1", "-", "?", "na", "n/a", "#n/a", "nan", "null")


logger = logging.getLogger(__name__)


def label_counts(examples: list[Example]) -> Counter[str]:
    return Counter(label for example in examples for label in example.labels)


def checked_classes(
    train: list[Example], validation: list[Example], path: Path, prefix: int = 0
) -> set[str]:
    """The training labels. `prefix` is the length of a tag's `B-`: B-PER and I-per clash too."""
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
    fractions = [label for label in known if re.fullmatch(r"-?\d*\.\d+", label)]
    require(
        len(fractions) <= 10,
        f"{path} has labels such as {listed(fractions[:3])}, which are scores. Sort them into "
        "classes: there is no regression.",
    )
    if unseen := {label: count for label, count in asked.items() if label not in known}:
        require(
            sum(unseen.values()) <= asked.total() / 2,
            f"Most validation labels ({listed(unseen)}) are not among the training labels "
            f"({listed(known)}). Write the labels of both files alike.",
        )
        logger.warning("Validation labels that are never trained on: %s.", listed(unseen))
    return set(known)


def in_order(labels: set[str]) -> list[str]:
    """Numbers go by value, so that label 10 has id 10."""
    return sorted(labels, key=lambda label: (int(label) if label.isdecimal() else -1, label))


def warn_of_odd_classes(counts: Counter[str]) -> None:
    missing = [label for label in counts if label.casefold() in _OFTEN_NO_LABEL]
    if missing and len(counts) > 2:
        logger.warning(
            "%s is trained on and scored as a class. If it means no label, remove those rows.",
            listed(missing),
        )
    if once := [label for label, count in counts.items() if count == 1]:
        logger.warning(
            "Classes with one example, as a misspelling or a row of totals gives: %s.", listed(once)
        )
