"""A task's scores, from the labels that were given and those that were predicted."""

from collections import Counter
from itertools import chain

from pretrain.finetune.kinds.base import Task
from pretrain.units.entity_tags import entities

Labels = list[list[str]]  # for each example


def task_scores(kind: str, given: Labels, predicted: Labels) -> dict[str, float]:
    """`f1` is over whole entities where there are any, and otherwise the mean over labels."""
    pairs = list(zip(chain(*given), chain(*predicted), strict=True))
    right = Counter(label for label, guess in pairs if label == guess)
    scores = {"accuracy": right.total() / len(pairs)}
    if kind != "entities":
        either = Counter(chain(*pairs))
        return scores | {"f1": sum(2 * right[each] / either[each] for each in either) / len(either)}
    real, found = (
        {(number, entity) for number, tags in enumerate(labels) for entity in entities(tags)}
        for labels in (given, predicted)
    )
    hits = len(real & found)
    return scores | {
        "f1": 2 * hits / max(1, len(real) + len(found)),
        "precision": hits / max(1, len(found)),
        "recall": hits / max(1, len(real)),
    }


def majority_scores(task: Task) -> dict[str, float]:
    """Of always answering with the commonest training label."""
    ((commonest, _),) = Counter(label for e in task.train for label in e.labels).most_common(1)
    given = [example.labels for example in task.validation]
    scores = task_scores(task.kind, given, [[commonest] * len(labels) for labels in given])
    return {f"majority_{name}": scores[name] for name in ("accuracy", "f1")}
