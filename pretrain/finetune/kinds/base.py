"""What a kind of task is, and the table of them. The defaults are those of classification."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy

from pretrain.arrays import Batch
from pretrain.corpus.fingerprints import FileVersion
from pretrain.errors import chosen, require_choice
from pretrain.finetune.dataset import Row
from pretrain.finetune.examples import Example, checked_classes, in_order, label_counts
from pretrain.metrics import Metrics
from pretrain.settings.commands import TaskSettings

TASK_KINDS = {
    "sentences": "pretrain.finetune.kinds.sentences:Sentences",
    "tokens": "pretrain.finetune.kinds.tokens:Tagging",
}

Splits = list[list[Example]]


class TaskFile(NamedTuple):
    path: Path
    version: FileVersion
    kind: "type[Task]"
    examples: list[Example]
    fields: list[str]  # all that it has


@dataclass(frozen=True)
class Task(ABC):
    """A subclass is a kind: its encoding, head, loss and metrics. An instance holds examples."""

    name: str  # in summaries: sentences, pairs, words or entities
    train: list[Example]
    validation: list[Example]
    labels: list[str]  # of the head's outputs
    unused_fields: list[str]
    files: dict[str, FileVersion]  # by setting

    unit: ClassVar[str]  # what has a label
    head: ClassVar[Any]  # the transformers class
    problem_type: ClassVar[str | None] = None
    pipeline: ClassVar[str]  # the arguments that open the saved `model`
    baseline: ClassVar[str] = "majority"  # names what `baseline_prediction` gives

    @classmethod
    @abstractmethod
    def fields(cls, settings: TaskSettings) -> list[str]:
        """Of the content, of the label, and any that a record may lack."""

    @classmethod
    @abstractmethod
    def example(cls, values: list[Any], fields: list[str], place: str) -> Example: ...

    @classmethod
    @abstractmethod
    def check_file(cls, file: TaskFile, settings: TaskSettings) -> None:
        """Refuse a file whose records are sound one by one, and not together."""

    @classmethod
    @abstractmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        """The task's name, and the examples with their labels in standard form."""

    def outputs(self, path: Path) -> list[str]:
        """The `labels` to give the head. `path` is the training file."""
        return in_order(checked_classes(self.train, self.validation, path))

    @abstractmethod
    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]: ...

    def logits_of(self, stock: Any) -> Callable[[Batch], Tensor]:
        """A function from a batch to [rows, positions, outputs]."""
        return lambda batch: stock(**{key: batch[key] for key in batch.keys() - {"labels"}}).logits

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Summed over the labels."""
        return cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        """[rows][positions]"""
        return [[self.labels[index] for index in row] for row in logits.argmax(dim=-1).tolist()]

    def baseline_prediction(self) -> Any:
        return label_counts(self.train).most_common(1)[0][0]

    @property
    def metrics(self) -> dict[str, str]:
        """The titles of the scores. The first is the one that `compare` judges."""
        return {"accuracy": "Accuracy", "f1": "Macro F1"}

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        """From the predictions for each validation example's labels."""
        given = (label for example in self.validation for label in example.labels)
        pairs = list(zip(given, chain(*predicted), strict=True))
        right, either = Counter(a for a, b in pairs if a == b), Counter(chain(*pairs))
        return {
            "accuracy": right.total() / len(pairs),
            "f1": sum(2 * right[label] / either[label] for label in either) / len(either),
        }

    def baseline_scores(self) -> Metrics:
        """The first two scores, of making one prediction for everything."""
        constant = self.baseline_prediction()
        scores = self.scores([[constant] * len(example.labels) for example in self.validation])
        return {f"{self.baseline}_{name}": scores[name] for name in list(scores)[:2]}


def task_kinds(name: str) -> list[type[Task]]:
    """Those that `task.kind` allows."""
    require_choice("task.kind", name, ("auto", *TASK_KINDS))
    names = ["sentences", "tokens"] if name == "auto" else [name]  # their fields tell them apart
    return [chosen("task.kind", each, TASK_KINDS) for each in names]
