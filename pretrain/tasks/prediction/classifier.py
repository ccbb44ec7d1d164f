"""Any Hugging Face classifier, run on rows that are batched by length."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.arrays import Batch
from pretrain.config.commands import PredictSettings
from pretrain.config.data import REMEMBERED_FIELDS
from pretrain.errors import require
from pretrain.model.architectures import check_length, longest_row
from pretrain.model.hf_io import classifier_classes, load_with_head
from pretrain.model.inference import Batching, Row, mean_over_windows
from pretrain.model.own_forward import pad_id_of, sees_padding
from pretrain.model.saved_files import fold_models, model_folder
from pretrain.runs.folder import JobFolder
from pretrain.runtime.allocator import keep_freed_memory
from pretrain.runtime.devices import has_gpu, limit_threads
from pretrain.tasks.decisions import positive_label
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Scored, Task, task_kinds
from pretrain.tokenization.saved import config_and_tokenizer
from pretrain.tokenization.unknown import UnknownText

# Positions in a batch. On a CPU, more would no longer fit its cache.
_ON_A_CPU, _ON_A_GPU = 2048, 32_768

logger = logging.getLogger(__name__)


class Classifier:
    def __init__(self, name: str, settings: PredictSettings) -> None:
        """Load the model, or those of its folds, on the CPU."""
        first, *other_folds = fold_models(name)
        config, self.tokenizer = config_and_tokenizer(
            first, settings.tokenizer.lowercase, as_trained=True
        )
        kind = _kind_of_classifier(name, config, settings.task.kind)
        self.length = settings.task.max_length or min(
            longest_row(config), int(self.tokenizer.model_max_length)
        )
        check_length("task.max_length", self.length, name, config)
        hf_model, missing, _ = load_with_head(kind.head, "a classifier", first, config=config)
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
        self.task = replace(
            kind.for_head(labels, config),
            has_json_labels=getattr(config, "json_labels", False),
            max_windows=settings.task.max_windows or getattr(config, "max_windows", 1),
        )
        if settings.threshold is not None:
            self.task = _with_threshold(self.task, config, settings)
        is_named = not getattr(config, "json_labels", True)  # which only `finetune` writes
        self.has_named_classes = is_named and self.task.problem_type != "regression"
        self._with_probabilities = settings.probabilities
        self.unknown_text = UnknownText(self.tokenizer)
        self.finetuned_on: str | None = getattr(config, "finetuned_on", None)
        fields = getattr(config, "finetuned_fields", None) or _fields_of_its_job(name)
        self.fields = self.task.fields_to_predict_from(fields, self.finetuned_on)
        self._device = torch.device("cpu")
        models = [hf_model, *(load_with_head(kind.head, "a classifier", n)[0] for n in other_folds)]
        self._hf_models = nn.ModuleList(models).eval()
        self._models = list(map(self.task.logits_of, models))
        self._pad_id = pad_id_of(hf_model)
        if getattr(config, "pad_token_id", 0) is None:  # a decoder then takes one row at a time
            self._batching = Batching(most_rows=1)
        else:
            self._batching = Batching(
                most_positions=settings.batch_tokens or (_ON_A_GPU if has_gpu() else _ON_A_CPU),
                shortest_share=1 if sees_padding(hf_model) else 0,
            )
        if not has_gpu():
            keep_freed_memory()
            limit_threads()
        self.cut = 0  # examples so far that were too long

    def move_to(self, device: torch.device | str) -> None:
        self._device = torch.device(device)
        self._hf_models.to(self._device)

    def for_examples(self, examples: list[Example]) -> list[Scored]:
        """Predict for each example's `[CLS]`."""
        rows = list(self.task.encode(examples, self.tokenizer, self.length))
        self.cut += sum(row.was_cut and not row.continues for row in rows)
        return self._scored(rows)

    def for_rows(self, rows: list[Row]) -> list[list[Scored]]:
        flat = iter(self._scored(rows))
        return [[*islice(flat, len(row.scored_positions))] for row in rows]

    def _scored(self, rows: list[Row]) -> list[Scored]:
        if not any(row.scored_positions for row in rows):
            return []
        return self.task.written(self.logits(rows), self._with_probabilities)

    def logits(self, rows: list[Row]) -> Tensor:
        """Return the logits for the rows' labels: [labels, outputs]."""
        found = [self._logits_by(model, rows) for model in self._models]
        return self.task.averaged(found) if len(found) > 1 else found[0]

    @torch.inference_mode()
    def _logits_by(self, model: Callable[[Batch], Tensor], rows: list[Row]) -> Tensor:
        found = self._batching.at_scored_positions(
            rows, self._pad_id, self._device, lambda batch: model(batch).float().cpu().numpy()
        )
        return torch.from_numpy(mean_over_windows(rows, found))


def _fields_of_its_job(name: str) -> dict[str, str | None]:
    """Return the fields that a model was fine-tuned on, if it lies in a folder of `finetune`."""
    stored = JobFolder(model_folder(name).absolute().parent, "finetune").stored()
    return (
        {field: stored.settings[f"task.{field}"] for field in REMEMBERED_FIELDS} if stored else {}
    )


def _with_threshold(task: Task, config: Any, settings: PredictSettings) -> Task:
    asked, remembered = settings.task.positive_label, getattr(config, "positive_label", None)
    positive = positive_label(task, remembered if asked is None else asked)
    require(
        positive or "task.positive_label" in task.unused_settings,
        f"This model has {len(task.labels)} labels. Name the one that the threshold applies to "
        "with task.positive_label.",
    )
    if positive:
        logger.info("%r is predicted from a probability of %g on.", positive, settings.threshold)
    return replace(task, positive_label=positive, threshold=settings.threshold)


def _kind_of_classifier(name: str, config: Any, asked: str) -> type[Task]:
    """Return the kind of task that a saved model's head is for."""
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
