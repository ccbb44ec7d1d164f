"""Holding out a part of a task's examples: by class, and with equal texts on one side."""

from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from pretrain.seeding import key, permute
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task

HELD_OUT_SHARE = 0.1


class _Group(NamedTuple):
    numbers: list[int]  # of the examples that have one text
    classes: set[str]


def held_out_by_class(examples: list[Example], kind: type[Task]) -> set[int]:
    """Choose a tenth of each class, and at least one text, but never a class's last.

    scikit-learn's grouped splitter promises neither, and knows only one class for an example.
    """
    strata = _strata(examples, kind)
    left = Counter(each for stratum in strata for group in stratum for each in group.classes)
    chosen = set[int]()
    for stratum in strata:
        wanted = max(1, round(HELD_OUT_SHARE * len(stratum)))
        for group in stratum:
            if wanted and all(left[each] > 1 for each in group.classes):
                left.subtract(group.classes)
                chosen.update(group.numbers)
                wanted -= 1
    return chosen


def folds_by_class(examples: list[Example], kind: type[Task], count: int) -> list[int]:
    """Return each example's fold. The texts of each class are dealt out in turn."""
    groups = chain.from_iterable(_strata(examples, kind))
    folds = {number: turn % count for turn, group in enumerate(groups) for number in group.numbers}
    return [folds[number] for number in range(len(examples))]


def _strata(examples: list[Example], kind: type[Task]) -> list[list[_Group]]:
    """Shuffle the groups of equal texts, and sort them by their rarest class."""
    by_text = defaultdict(list)
    for number, example in enumerate(examples):
        by_text[kind.text_key(example)].append(number)
    groups = [
        _Group(numbers, {each for number in numbers for each in kind.classes_of(examples[number])})
        for numbers in by_text.values()
    ]
    sizes = Counter(each for group in groups for each in group.classes)
    by_rarest_class = defaultdict(list)
    for index in permute(np.arange(len(groups)), len(groups), key("held out")).tolist():
        rarest = min(((sizes[each], each) for each in groups[index].classes), default=(0, ""))
        by_rarest_class[rarest].append(groups[index])
    return [by_rarest_class[rarest] for rarest in sorted(by_rarest_class)]


def held_out_at_random(examples: list[Example]) -> set[int]:
    count = len(examples)
    places = permute(np.arange(count), count, key("held out"))
    return set(np.flatnonzero(places < HELD_OUT_SHARE * count).tolist())
