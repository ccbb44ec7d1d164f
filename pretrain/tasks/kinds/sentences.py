"""A label for a sentence or a pair of them, read from [CLS]. A long text is cut."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from pretrain.arrays import IGNORED, Batch
from pretrain.config.commands import TaskSettings
from pretrain.errors import UserError, require
from pretrain.model.architectures import architecture_of
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.readers.records import folded, listed
from pretrain.tasks.dataset import Row, compact
from pretrain.tasks.examples import (
    Example,
    is_empty,
    label_counts,
    label_of,
    text_of,
    warn_of_odd_classes,
)
from pretrain.tasks.kinds.base import Splits, Task, TaskFile

_BATCH_EXAMPLES = 1000


class Sentences(Task):
    unit = "sentences"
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
            field in (None, TaskSettings.pair_field) or folded(str(field)) in map(folded, found),
            f"{file.path} has no field {field!r} (task.pair_field), only {listed(found)}.",
        )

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

    def outputs(self, path: Path) -> list[str]:
        classes = super().outputs(path)
        warn_of_odd_classes(label_counts(self.train + self.validation))
        return classes

    def targets(self, examples: list[Example]) -> NDArray[Any]:
        """[examples, 1]: what the loss is given as `labels`."""
        ids = {label: index for index, label in enumerate(self.labels)}
        return np.array([[ids.get(example.labels[0], IGNORED)] for example in examples])

    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]:
        """Through the tokenizer's own template, as `pipeline` will do. Labels may be absent."""
        for first in range(0, len(examples), _BATCH_EXAMPLES):
            part = examples[first : first + _BATCH_EXAMPLES]
            texts = map(list, zip(*(example.texts for example in part), strict=True))
            encoded = tokenizer(*texts, truncation=True, max_length=length)
            targets = self.targets(part) if part[0].labels else np.zeros((len(part), 1), np.int64)
            for label, each in zip(targets, encoded.encodings, strict=True):
                segments = compact(each.type_ids) if "token_type_ids" in encoded else None
                yield Row(compact(each.ids), segments, label, was_cut=bool(each.overflowing))

    def logits_of(self, hf_model: Any) -> Callable[[Batch], Tensor]:
        """BERT takes the fast path, whose last layer then works on [CLS] alone."""
        config = hf_model.config
        if not architecture_of(config).has_pooler or getattr(config, "is_decoder", False):
            by_own_forward = super().logits_of(hf_model)
            return lambda batch: by_own_forward(batch)[:, None]
        encoder = Encoder(hf_model, Kernels())

        def logits(batch: Batch) -> Tensor:
            pooled = hf_model.base_model.pooler(encoder(_read_at_cls(batch))[:, None])
            scores: Tensor = hf_model.classifier(hf_model.dropout(pooled))
            return scores[:, None]

        return logits


def _read_at_cls(batch: Batch) -> Batch:
    (count, length), device = batch["input_ids"].shape, batch["input_ids"].device
    rows = torch.arange(count, device=device)
    return batch | {
        "position_ids": torch.arange(length, device=device).expand(count, -1),
        "document_ids": batch["attention_mask"] - 1,
        "outputs": rows * length,
        "output_grid": torch.zeros_like(rows)[:, None],
        "output_places": rows,
    }
