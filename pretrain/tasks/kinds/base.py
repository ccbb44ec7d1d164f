"""What a kind of task is, and the table of them. The defaults are those of classification."""

import json
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from pretrain.cache.fingerprints import FileVersion
from pretrain.config.data import TaskSettings
from pretrain.errors import chosen, require, require_choice
from pretrain.metrics import Metrics
from pretrain.model.classifier import Logits
from pretrain.model.inference import Row
from pretrain.readers.json_records import WrittenNumber
from pretrain.seeding import key, permute
from pretrain.tasks.examples import Example, checked_classes, label_counts, sorted_labels
from pretrain.tasks.spellings import places_among, with_one_spelling

TASK_KINDS = {
    "sentences": "pretrain.tasks.kinds.sentences:Sentences",
    "tokens": "pretrain.tasks.kinds.tokens:Tagging",
    "regression": "pretrain.tasks.kinds.regression:Regression",
    "multi_label": "pretrain.tasks.kinds.multi_label:MultiLabel",
}

ADDED_FIELDS = ("prediction", "score", "probabilities")
OF_CLASSES = ("task.positive_label", "probabilities", "threshold")  # settings


Splits = list[list[Example]]
Labelled = set[tuple[object, str]]  # things that have a class, such as words, each with its class

Scored = tuple[Any, ...]  # a prediction, its score, and perhaps every label's probability


class Predictor(Protocol):
    """A saved classifier, as `Task.predict` uses it."""

    tokenizer: Any
    length: int

    def for_examples(self, examples: list[Example]) -> list[Scored]: ...
    def for_rows(self, rows: list[Row]) -> list[list[Scored]]: ...
    def logits(self, rows: list[Row]) -> Tensor: ...


class Decision(NamedTuple):
    text: str
    given: str
    predicted: str
    weight: float  # by which mistakes are ranked, such as the prediction's probability


class TaskFile(NamedTuple):
    path: Path
    version: FileVersion
    kind: "type[Task]"
    examples: list[Example]
    fields: list[str]  # all that it has
    unused_fields: list[str]
    skipped: int
    label_types: set[type]  # of the labels as the file holds them; a table's cells have none


@dataclass(frozen=True)
class Task(ABC):
    """A subclass is a kind: its encoding, head, loss and metrics. An instance holds examples."""

    name: str  # in summaries: sentences, pairs, words or entities
    train: list[Example]
    validation: list[Example]
    labels: list[str]  # of the head's outputs
    unused_fields: list[str]
    files: dict[str, FileVersion]  # by setting
    test: list[Example] = field(default_factory=list)
    skipped: int = 0  # broken records
    has_json_labels: bool = False  # whether they are numbers, or true and false, rather than names
    max_windows: int = 1  # of one text
    metric: str | None = None  # that the user has asked to lead
    positive_label: str | None = None
    threshold: float | None = None  # of a probability, where it is not the likeliest that wins

    unit: ClassVar[str]  # what has a label, for messages
    reads_word_lists: ClassVar[bool] = False  # such as the sentences of a CoNLL file
    usual_batch_size: ClassVar[int] = 32
    head: ClassVar[Any]  # the transformers class
    problem_type: ClassVar[str | None] = None
    pipeline: ClassVar[str]  # the arguments that open the saved `model`
    baseline: ClassVar[str] = "majority"  # names what `baseline_prediction` gives
    decision_weight: ClassVar[str] = "Probability"  # what a `Decision`'s weight is
    has_confusions: ClassVar[bool] = True  # whether a decision is one class among the labels
    # Perturbing the inputs shrinks the outputs, which is harmless where only the highest counts.
    is_perturbed: ClassVar[bool] = False
    lowest_score: ClassVar[float] = 0.0
    unused_settings: ClassVar[dict[str, str]] = {}  # each with the reason

    @classmethod
    def refuse_unused(cls, typed: Container[str]) -> None:
        """Refuse a typed setting that means nothing for this kind of task."""
        of_taggers = {} if cls.reads_word_lists else {"task.division": "this task tags no words"}
        for name, reason in (cls.unused_settings | of_taggers).items():
            require(name not in typed, f"{name} would have no effect: {reason}. Leave it out.")

    @classmethod
    @abstractmethod
    def fields(cls, settings: TaskSettings) -> list[str]:
        """Name the field of the content, that of the label, and any that a record may lack."""

    @classmethod
    @abstractmethod
    def example(cls, values: list[Any], fields: list[str], place: str) -> Example: ...

    @classmethod
    def misfits(cls, examples: list[Example]) -> dict[int, str]:
        """Return a message, by index, for each example that is unlike most of its file's."""
        return {}

    @classmethod
    @abstractmethod
    def check_file(cls, file: TaskFile, settings: TaskSettings) -> None:
        """Refuse a file whose records are sound one by one, and not together."""

    @classmethod
    def respelt(cls, splits: Splits, are_quoted: bool) -> Splits:
        """Return the examples with one spelling for each label."""
        return with_one_spelling(splits, are_quoted)

    @classmethod
    def narrowed(cls, splits: Splits) -> type["Task"]:
        """Return the kind that the labels call for, where one kind of file can hold several."""
        return cls

    @classmethod
    @abstractmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        """Return the task's name, and the examples with their labels in standard form."""

    @classmethod
    def classes_of(cls, example: Example) -> list[str]:
        """Return the classes that the example teaches, by which a split is balanced."""
        return example.labels

    @classmethod
    def text_key(cls, example: Example) -> str:
        """Return what two examples have in common if their texts differ only in case or spaces."""
        return " ".join(unicodedata.normalize("NFKC", "\0".join(example.texts)).casefold().split())

    @property
    def has_pairs(self) -> bool:
        return False

    def overlap(self, scored: list[Example]) -> int:
        """Count the examples whose text is trained on too."""
        keys = Counter(map(self.text_key, scored))
        return sum(keys.pop(self.text_key(example), 0) for example in self.train) if keys else 0

    def fitted_to_its_texts(self, settings: TaskSettings) -> Self:
        """Return the task with any choice made that follows from its training texts."""
        return self

    def running_texts(self, example: Example) -> list[str]:
        return example.texts

    def unlabelled(self, texts: list[str]) -> Example:
        """Return a text, or a pair of texts, as an example to predict for."""
        return Example(texts, [], "")

    @property
    def remembered(self) -> dict[str, Any]:
        """The entries of a saved model's config that `predict` needs."""
        return {
            "finetuned_on": self.name,
            "json_labels": self.has_json_labels,
            "max_windows": self.max_windows,
            "positive_label": self.positive_label,
        }

    @classmethod
    def for_head(cls, labels: list[str], config: Any) -> "Task":
        """Return a task without examples, to predict with a saved head that has these labels."""
        return cls(cls.unit, [], [], labels, [], {})

    @abstractmethod
    def predict(self, model: Predictor, inputs: list[list[str]], are_words: bool) -> list[Scored]:
        """Return what `pretrain predict` writes for each text, pair of texts or list of words."""

    def fields_to_predict_from(
        self, fields: dict[str, str | None], finetuned_on: str | None
    ) -> dict[str, str | None]:
        """Return `predict`'s default fields, given the `fields` that the model remembers."""
        return fields

    def check_inputs(  # noqa: B027
        self, finetuned_on: str | None, singles: int, pairs: int, path: Path
    ) -> None:
        """Refuse or warn of inputs to predict for that are unlike those it was fine-tuned on."""

    @abstractmethod
    def with_predictions(self, examples: list[Example], logits: Tensor) -> Iterator[dict[str, Any]]:
        """Yield each example under the default fields, with those that `predict` would add."""

    @abstractmethod
    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        """Yield what was decided in such a record, whose numbers are read as text."""

    @abstractmethod
    def tf_idf_features(self, example: Example) -> Iterator[list[str]]:
        """Yield the features for each of the example's labels. A bigram has a tab in it."""

    @abstractmethod
    def pooled(self, states: NDArray[Any], row: Row) -> NDArray[Any]:
        """Reduce a row's hidden states to one for each of its labels."""

    def linear_logits(
        self, examples: list[Example], features: Any, scored: Any, classifier: Any
    ) -> NDArray[Any]:
        """Fit the classifier to a row of `features` for each label, and score `scored`'s rows."""
        ids = {label: index for index, label in enumerate(self.labels)}
        labels = np.array([ids.get(label, -1) for each in examples for label in each.labels])
        counted = np.flatnonzero(labels >= 0)
        seen, margins = np.unique(labels[counted]), np.zeros(1)
        if len(seen) > 1:
            margins = classifier.fit(features[counted], labels[counted]).decision_function(scored)
            margins = np.stack([-margins, margins], axis=1) if len(seen) == 2 else margins
        logits = np.full((scored.shape[0], len(ids)), margins.min() - 1)
        logits[:, seen] = margins
        return logits

    def outputs(self, path: Path) -> list[str]:
        """Return the labels to give the head. `path` is the training file."""
        return sorted_labels(checked_classes(self.train, self.validation, path))

    def with_fewer_examples(self, most: int) -> Self:
        """Return the task with a sample of its training examples, the same each time."""
        count = len(self.train)
        kept = np.flatnonzero(permute(np.arange(count), count, key("fewer examples")) < most)
        return replace(self, train=[self.train[index] for index in kept])

    def in_the_scheme_of(self, labels: list[str]) -> Self:
        """Return the task with its labels written as a trained head writes them."""
        return self

    @abstractmethod
    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]: ...

    @abstractmethod
    def logits_of(self, hf_model: Any) -> Logits: ...

    def head_scaling(self) -> tuple[float, list[float]]:
        """Return a factor, and a term for each output, that bring a new head into range."""
        return 1.0, [0.0]

    def kept_head_scaling(
        self, predict: Callable[[list[Example]], list[list[Any]]]
    ) -> tuple[float, list[float]]:
        """Return the same for a trained head, which makes the predictions of `predict`."""
        return 1.0, [0.0]

    def class_shifts(self) -> list[float]:
        """Return what training adds to each logit, so that a rare class must win by a margin."""
        return [0.0]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss, summed over the labels."""
        return cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")

    def can_learn_from(self, teacher: "Task") -> bool:
        is_alike = (teacher.problem_type, len(teacher.labels)) == (
            self.problem_type,
            len(self.labels),
        )
        return is_alike and bool(places_among(teacher.labels, self.labels))

    def from_teacher(self, teacher: "Task", examples: list[Example], logits: Tensor) -> Tensor:
        """Return a teacher's logits for the examples, in the order of this task's labels."""
        places = places_among(teacher.labels, self.labels) or {}
        return logits[:, [places[label] for label in self.labels]]

    def student_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the loss for the rows of `lessons`."""
        return self.loss(logits, targets)

    @abstractmethod
    def consensus(self, logits: Tensor, margins: Tensor) -> Tensor:
        """Combine the model's logits and TF-IDF's margins for the same unlabelled texts."""

    @abstractmethod
    def lessons(
        self,
        examples: list[Example],
        rows: list[Row],
        logits: Tensor | None,
        encode: Callable[[list[Example]], list[Row]],
    ) -> list[list[Row]]:
        """Return the examples' rows by text, with a teacher's labels, or else with their own."""

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        """Return a prediction for each position of each row."""
        return [[self.labels[index] for index in row] for row in logits.argmax(dim=-1).tolist()]

    def by_example(self, examples: list[Example], logits: Tensor) -> list[list[Any]]:
        """Return the predictions for each example's labels, from logits as [labels, outputs]."""
        flat = (each for (each,) in self.predictions(logits[:, None]))
        return [[*islice(flat, len(example.labels))] for example in examples]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(dim=-1)

    def averaged(self, of_models: list[Tensor]) -> Tensor:
        """Return the logits of the mean of several models' probabilities."""
        return torch.stack(of_models).log_softmax(dim=-1).logsumexp(dim=0)

    def with_scores(self, logits: Tensor) -> list[list[tuple[Any, Any]]]:
        """Return the `prediction` and `score` that `predict` writes, by row and position."""
        ranked = (chances := self.probabilities(logits)).clone()
        if self.threshold is not None:
            positive = self.labels.index(str(self.positive_label))
            reaches = chances[..., positive].double() >= self.threshold
            ranked[..., positive] = torch.where(reaches, torch.inf, -torch.inf)
        chosen = ranked.argmax(dim=-1)
        scores = chances.gather(-1, chosen[..., None])[..., 0]
        return [
            [(self.labels[index], score) for index, score in zip(*row, strict=True)]
            for row in zip(chosen.tolist(), scores.tolist(), strict=True)
        ]

    def as_labelled(self, prediction: Any) -> Any:
        """Return a prediction with numbers, or true and false, where the training file had them."""
        if isinstance(prediction, list):
            return list(map(self.as_labelled, prediction))
        if self.has_json_labels and isinstance(prediction, str):
            with suppress(ValueError):  # the user may have renamed the label in config.json
                return json.loads(prediction, parse_float=WrittenNumber)
        return prediction

    def written(self, logits: Tensor, with_probabilities: bool = False) -> list[Scored]:
        """Return the values to write for each row of logits, which are [labels, outputs]."""
        found: list[Scored] = [each for (each,) in self.with_scores(logits[:, None])]
        if not with_probabilities:
            return found
        chances = (
            dict(zip(self.labels, own, strict=True)) for own in self.probabilities(logits).tolist()
        )
        return [(*each, own) for each, own in zip(found, chances, strict=True)]

    def baseline_prediction(self) -> Any:
        return next(each for each, _ in label_counts(self.train).most_common() if self.counts(each))

    @property
    def metrics(self) -> dict[str, str]:
        """The titles of the scores. The first leads, unless `task.metric` names another."""
        return {"accuracy": "Accuracy", "f1": "Macro F1"}

    @property
    def leading_metric(self) -> str:
        return self.metric or next(iter(self.metrics))

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the scores, with the leading one first."""
        return {self.leading_metric: ""} | self.metrics

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        """Score the predictions for each validation example's labels."""
        given = (label for example in self.validation for label in example.labels)
        pairs = [
            pair for pair in zip(given, chain(*predicted), strict=True) if self.counts(pair[0])
        ]
        right, either = Counter(a for a, b in pairs if a == b), Counter(chain(*pairs))
        return {
            "accuracy": right.total() / max(1, len(pairs)),
            "f1": sum(2 * right[label] / either[label] for label in either) / max(1, len(either)),
        }

    def counts(self, label: str) -> bool:
        """Whether what has this label is trained on and scored."""
        return True

    def given(self) -> Labelled:
        """Return the things that have a class in the validation examples."""
        return self.labelled([example.labels for example in self.validation])

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        """Return the things that have a class, from given or predicted validation labels."""
        return {
            ((number, place), label)
            for number, (example, own) in enumerate(zip(self.validation, labels, strict=True))
            for place, label in enumerate(own)
            if self.counts(example.labels[place])
        }

    @property
    def scored_things(self) -> str:
        """What `scored_count` counts."""
        return "examples"

    def scored_count(self, examples: list[Example]) -> int:
        return len(examples)

    def class_scores(self, predicted: list[list[Any]]) -> dict[str, Metrics]:
        """Score each class that is given or predicted."""
        real, found = self.given(), self.labelled(predicted)
        support, predictions, right = (
            Counter(label for _, label in each) for each in (real, found, real & found)
        )
        return {
            label: {
                "precision": right[label] / max(1, predictions[label]),
                "recall": right[label] / max(1, support[label]),
                "f1": 2 * right[label] / (support[label] + predictions[label]),
                "support": support[label],
            }
            for label in sorted_labels({*support, *predictions})
        }

    def baseline_scores(self) -> Metrics:
        """Return the main scores of making one prediction for everything."""
        constant = self.baseline_prediction()
        scores = self.scores([[constant] * len(example.labels) for example in self.validation])
        names = [*list(scores)[:2], self.leading_metric]
        return {f"{self.baseline}_{name}": scores[name] for name in names}


def task_kinds(name: str) -> list[type[Task]]:
    """Return the kinds that `task.kind` allows."""
    require_choice("task.kind", name, ("auto", *TASK_KINDS))
    names = ["sentences", "tokens"] if name == "auto" else [name]  # their fields tell them apart
    return [chosen("task.kind", each, TASK_KINDS) for each in names]
