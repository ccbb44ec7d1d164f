"""Holding out a part of a task's examples: by class, and with equal texts on one side."""

from collections import Counter, defaultdict

import numpy as np

from pretrain.seeding import key, permute
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task

HELD_OUT_SHARE = 0.1


def held_out_by_class(examples: list[Example], kind: type[Task]) -> set[int]:
    """Choose a tenth of each class, and at least one text, but never a class's last.

    scikit-learn's grouped splitter promises neither, and knows only one class for an example.
    """
    by_text = defaultdict(list)
    for number, example in enumerate(examples):
        by_text[kind.text_key(example)].append(number)
    groups = list(by_text.values())
    classes = [{each for n in group for each in kind.classes_of(examples[n])} for group in groups]
    left = Counter(each for own in classes for each in own)
    by_rarest_class = defaultdict(list)
    for index in permute(np.arange(len(groups)), len(groups), key("held out")).tolist():
        by_rarest_class[min(((left[c], c) for c in classes[index]), default=(0, ""))].append(index)
    chosen = set[int]()
    for _, members in sorted(by_rarest_class.items()):
        wanted = max(1, round(HELD_OUT_SHARE * len(members)))
        for index in members:
            if wanted and all(left[each] > 1 for each in classes[index]):
                left.subtract(classes[index])
                chosen.update(groups[index])
                wanted -= 1
    return chosen


def held_out_at_random(examples: list[Example]) -> set[int]:
    count = len(examples)
    places = permute(np.arange(count), count, key("held out"))
    return set(np.flatnonzero(places < HELD_OUT_SHARE * count).tolist())
