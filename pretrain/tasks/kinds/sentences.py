"""A label for a sentence or a pair of them, read from [CLS] in each window of the text."""

import logging
from collections.abc import Callable, Iterator
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import regex
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification

from pretrain.arrays import IGNORED
from pretrain.config.data import USUAL_PAIR_FIELD, TaskSettings
from pretrain.errors import UserError, require
from pretrain.metrics import Metrics
from pretrain.model.classifier import Logits, text_logits
from pretrain.model.inference import Row, by_text, mean_state
from pretrain.readers.fields import folded
from pretrain.readers.records import listed
from pretrain.tasks.auc import RankedLabel, mean_auc
from pretrain.tasks.consensus import class_consensus
from pretrain.tasks.examples import (
    Example,
    check_are_classes,
    is_empty,
    label_counts,
    label_of,
    spelt,
    text_of,
    warn_of_odd_classes,
)
from pretrain.tasks.kinds.base import (
    ADDED_FIELDS,
    Decision,
    Predictor,
    Scored,
    Splits,
    Task,
    TaskFile,
)
from pretrain.tokenization.rows import text_rows

WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+")
_ALWAYS = ""  # a feature of every text, so that there is one even where texts are all symbols
_MOST_LISTED = 100  # labels whose probabilities validation.jsonl holds

logger = logging.getLogger(__name__)


class Sentences(Task):
    unit = "sentences"
    is_perturbed = True
    head = AutoModelForSequenceClassification
    problem_type = "single_label_classification"
    pipeline = '"text-classification", {model!r}, truncation=True'

    @classmethod
    def fields(cls, settings: TaskSettings) -> list[str]:
        return [settings.text_field, settings.label_field, *filter(None, [settings.pair_field])]

    @classmethod
    def example(cls, values: list[Any], fields: list[str], place: str) -> Example:
        text, label, *pair = values
        require(not is_empty(text), f"{place}: {fields[0]!r} is empty. Fill it, or remove the row.")
        texts = [text_of(each, place) for each in (text, *pair) if not is_empty(each)]
        return Example(texts, [cls.label(label, fields[1], place)], place)

    @classmethod
    def label(cls, value: Any, field: str, place: str) -> str:
        return label_of(value, field, place)

    @classmethod
    def text_key(cls, example: Example) -> str:
        """A pair is the same in either order."""
        return super().text_key(example._replace(texts=sorted(example.texts, key=str.casefold)))

    @classmethod
    def misfits(cls, examples: list[Example]) -> dict[int, str]:
        singles = {n: example for n, example in enumerate(examples) if len(example.texts) == 1}
        if len(singles) >= len(examples) / 2:
            return {}
        return {
            number: f"{example.place} has one text, and most rows a pair. Give it a second."
            for number, example in singles.items()
        }

    @classmethod
    def check_file(cls, file: TaskFile, settings: TaskSettings) -> None:
        field, found = settings.pair_field, file.fields
        require(
            field in (None, USUAL_PAIR_FIELD) or folded(str(field)) in map(folded, found),
            f"{file.path} has no field {field!r} (task.pair_field), only {listed(found)}.",
        )
        if settings.kind == "auto":
            check_are_classes(label_counts(file.examples), file.path)

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        single, paired = (
            next((e for split in splits for e in split if len(e.texts) == count), None)
            for count in (1, 2)
        )
        if single and paired:
            raise UserError(
                f"{single.place} has one text, and {paired.place} a pair. Give every row a second "
                "text, or ignore it with task.pair_field=null."
            )
        return "pairs" if paired else "sentences", splits

    @property
    def has_pairs(self) -> bool:
        return self.name == "pairs"

    def outputs(self, path: Path) -> list[str]:
        classes = super().outputs(path)
        warn_of_odd_classes(label_counts(self.train + self.validation))
        return classes

    def targets(self, examples: list[Example]) -> NDArray[Any]:
        """Return what the loss is given as `labels`, as [examples, 1]."""
        ids = {label: index for index, label in enumerate(self.labels)}
        return np.array([[ids.get(example.labels[0], IGNORED)] for example in examples])

    def soft_targets(self, examples: list[Example]) -> NDArray[Any]:
        """Return the labels in the form of `probabilities`."""
        flags: NDArray[Any] = self.targets(examples) == np.arange(len(self.labels))
        return flags.astype(np.float32)

    def student_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits[:, 0], targets, reduction="sum")

    def consensus(self, logits: Tensor, margins: Tensor) -> Tensor:
        shares = torch.from_numpy(self.soft_targets(self.train).mean(axis=0))
        return class_consensus(logits, margins, shares, len(self.train))

    def lessons(
        self,
        examples: list[Example],
        rows: list[Row],
        logits: Tensor | None,
        encode: Callable[[list[Example]], list[Row]],
    ) -> list[list[Row]]:
        targets = (
            self.soft_targets(examples) if logits is None else self.probabilities(logits).numpy()
        )
        texts = zip(by_text(rows), targets, strict=True)
        return [[row._replace(labels=target) for row in windows] for windows, target in texts]

    def class_shifts(self) -> list[float]:
        """Return the log of each class's size, which is logit adjustment (Menon et al., 2021)."""
        counts = label_counts(self.train)
        shifts = np.log([max(1, counts[label]) for label in self.labels])
        return list(map(float, shifts - shifts.mean()))

    def predictions(self, logits: Tensor) -> list[list[Any]]:
        log_chances = logits[:, 0].double().log_softmax(dim=-1).numpy()
        return [[RankedLabel.of(self.labels[own.argmax()], own)] for own in log_chances]

    @property
    def metrics(self) -> dict[str, str]:
        has_auc = len(self.labels) == 2 or self.metric == "auc"
        return super().metrics | ({"auc": "AUC"} if has_auc else {})

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        scores = super().scores(predicted)
        if "auc" in self.metrics:
            scores["auc"] = mean_auc(self.soft_targets(self.validation) > 0, predicted)
        return scores

    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]:
        """Encode as `pipeline` does, but a long text in several windows. Labels may be absent."""
        texts = (example.texts for example in examples)
        has_labels = examples and examples[0].labels
        targets = iter(self.targets(examples)) if has_labels else repeat(None)
        for row in text_rows(tokenizer, texts, length, self.max_windows):
            if not row.continues:
                target = next(targets)
            yield row._replace(labels=target)

    def predict(self, model: Predictor, inputs: list[list[str]], are_words: bool) -> list[Scored]:
        found: dict[int, Scored] = {}
        for count in (1, 2):  # the tokenizer takes single texts or pairs, and not both
            alike = [number for number, texts in enumerate(inputs) if len(texts) == count]
            examples = [Example([text.strip() for text in inputs[n]], [], "") for n in alike]
            found |= dict(zip(alike, model.for_examples(examples), strict=True))
        return [found[number] for number in range(len(inputs))]

    def fields_to_predict_from(
        self, fields: dict[str, str | None], finetuned_on: str | None
    ) -> dict[str, str | None]:
        return fields | ({"pair_field": None} if finetuned_on == "sentences" else {})

    def check_inputs(self, finetuned_on: str | None, singles: int, pairs: int, path: Path) -> None:
        if finetuned_on == "pairs":
            require(
                pairs,
                f"This model was fine-tuned on pairs, and {path} has one text in each record. Name "
                "the second with task.pair_field.",
            )
            if singles:
                logger.warning("%s records lack their second text.", f"{singles:,}")
        elif finetuned_on == "sentences" and pairs:
            logger.warning("This model was fine-tuned on single texts, and is given pairs.")

    def as_record(self, example: Example) -> dict[str, Any]:
        texts = dict(zip(("text", USUAL_PAIR_FIELD), example.texts, strict=False))
        return texts | {"label": self.as_labelled(example.labels[0])}

    def with_predictions(self, examples: list[Example], logits: Tensor) -> Iterator[dict[str, Any]]:
        has_room = "probabilities" not in self.unused_settings and len(self.labels) <= _MOST_LISTED
        for example, (first, *rest) in zip(examples, self.written(logits, has_room), strict=True):
            added = zip(ADDED_FIELDS, (self.as_labelled(first), *rest), strict=False)
            yield self.as_record(example) | dict(added)

    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        given, predicted = spelt(record["label"]), spelt(record["prediction"])
        yield Decision(shown_text(record), given, predicted, float(record["score"]))

    def tf_idf_features(self, example: Example) -> Iterator[list[str]]:
        """Yield the words or Chinese characters and their bigrams, or those that a pair shares."""
        texts = [WORD.findall(text.lower()) for text in example.texts]
        terms = [[*words, *map("\t".join, pairwise(words))] for words in texts]
        if len(terms) == 1:
            yield [_ALWAYS, *terms[0]]
            return
        first, second = map(set, terms)
        kinds = {"both": first & second, "one": first ^ second, "second": second - first}
        features = [f"{kind} {term}" for kind, own in kinds.items() for term in own]
        yield [_ALWAYS, *features, *(kind for kind, own in kinds.items() for _ in own)]

    def pooled(self, states: NDArray[Any], row: Row) -> NDArray[Any]:
        return mean_state(states, row)

    def logits_of(self, hf_model: Any) -> Logits:
        return text_logits(hf_model)


def shown_text(record: dict[str, Any]) -> str:
    return " ‖ ".join(filter(None, (record["text"], record.get(USUAL_PAIR_FIELD))))
