"""Any Hugging Face classifier, run on rows that are batched by length."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from pretrain.boundaries.entity_tags import marks_an_entity
from pretrain.config.commands import PredictSettings
from pretrain.errors import require
from pretrain.model.architectures import check_length, longest_row
from pretrain.model.hf_io import classifier_classes, load_with_head
from pretrain.model.own_forward import pad_id_of, sees_padding
from pretrain.runtime.allocator import keep_freed_memory
from pretrain.runtime.devices import has_gpu
from pretrain.tasks.dataset import Row, padded
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task, task_kinds
from pretrain.tokenization.saved import config_and_tokenizer

Scored = tuple[Any, Any]  # a prediction and its score

# Positions in a batch. On a CPU, more would no longer fit its cache.
_ON_A_CPU, _ON_A_GPU = 2048, 32_768

logger = logging.getLogger(__name__)


class Classifier:
    def __init__(self, name: str, settings: PredictSettings) -> None:
        config, self.tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
        kind = _kind_of(name, config, settings.task.kind)
        self.length = settings.task.max_length or min(
            longest_row(config), int(self.tokenizer.model_max_length)
        )
        check_length("task.max_length", self.length, name, config)
        hf_model, missing, _ = load_with_head(kind.head, "a classifier", name, config=config)
        require(
            not missing,
            f"{name} has no trained head for classifying {kind.unit}, so its predictions would be "
            "random. Train one with pretrain finetune.",
        )
        if getattr(config, "carried_head", None):
            logger.warning(
                "%s was pretrained further after its head was trained. Fine-tune it.", name
            )
        labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        of_entities = kind.unit == "words" and any(map(marks_an_entity, labels))
        self.task = kind("entities" if of_entities else kind.unit, [], [], labels, [], {})
        self.finetuned_on: str | None = getattr(config, "finetuned_on", None)
        self._device = torch.device("cuda" if has_gpu() else "cpu")
        self._logits = self.task.logits_of(hf_model.to(self._device).eval())
        self._positions = settings.batch_tokens or (_ON_A_GPU if has_gpu() else _ON_A_CPU)
        if getattr(config, "pad_token_id", 0) is None:  # a decoder then takes one row at a time
            self._positions = 1
        self._pad_id, self._pads = (
            pad_id_of(hf_model),
            self._positions > 1 and not sees_padding(hf_model),
        )
        if not has_gpu():
            keep_freed_memory()
        self.cut = 0  # examples so far that were too long

    def for_examples(self, examples: list[Example]) -> list[list[Scored]]:
        """For each one's `[CLS]`, or for each of its words. Do not mix pairs with single texts."""
        rows = list(self.task.encode(examples, self.tokenizer, self.length))
        self.cut += sum(row.was_cut for row in rows)
        flat = (each for own in self.for_rows(rows) for each in own)
        return [[*islice(flat, len(example.labels) or 1)] for example in examples]

    @torch.inference_mode()
    def for_rows(self, rows: list[Row]) -> list[list[Scored]]:
        """At each row's `scored_positions`."""
        found: list[list[Scored]] = [[] for _ in rows]
        for numbers in self._batches(rows):
            batch = padded([rows[number] for number in numbers], self._pad_id)
            logits = self._logits({k: each.to(self._device) for k, each in batch.items()}).cpu()
            for number, own in zip(numbers, self.task.with_scores(logits), strict=True):
                found[number] = [own[position] for position in rows[number].scored_positions]
        return found

    def _batches(self, rows: list[Row]) -> Iterator[list[int]]:
        """The longest first, so that a lack of memory shows at once."""
        batch: list[int] = []
        for number in sorted(range(len(rows)), key=lambda n: -len(rows[n].input_ids)):
            longest = len(rows[batch[0]].input_ids) if batch else 0
            is_shorter = len(rows[number].input_ids) < longest
            if (len(batch) + 1) * longest > self._positions or (is_shorter and not self._pads):
                yield batch
                batch = []
            batch.append(number)
        if batch:
            yield batch


def _kind_of(name: str, config: Any, asked: str) -> type[Task]:
    classes = classifier_classes(config)
    if any(each.endswith("ForTokenClassification") for each in classes):
        possible = ["tokens"]
    elif config.problem_type == "regression" or config.num_labels == 1:
        possible = ["regression", "multi_label"]
    elif config.problem_type == "multi_label_classification":
        possible = ["multi_label", "sentences"]
    else:
        possible = ["sentences", "multi_label", "regression"]
    (kind,) = task_kinds(possible[0] if asked == "auto" else asked)
    require(
        asked in ("auto", *possible) or not classes,
        f"{name} has a head for {possible[0]}, and task.kind is {asked}. Leave task.kind unset.",
    )
    return kind
