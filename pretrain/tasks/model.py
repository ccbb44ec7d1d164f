"""The model that is fine-tuned: a Hugging Face encoder with a task's head."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from pretrain.arrays import Batch
from pretrain.config.data import REMEMBERED_FIELDS, TaskSettings
from pretrain.metrics import Term
from pretrain.model.architectures import ARCHITECTURES, architecture_of, longest_row
from pretrain.model.export import ConfigSource
from pretrain.model.hf_io import load_config
from pretrain.model.inference import Batching, Row, mean_over_windows
from pretrain.model.matching import is_new_to_pairs, start_matching
from pretrain.model.own_forward import pad_id_of, sees_padding
from pretrain.objectives.auxiliary.shared_tokens import shared_sums
from pretrain.runtime.distributed import score_on_all_ranks
from pretrain.tasks.examples import Example
from pretrain.tasks.heads import (
    has_trained_pooler,
    output_layer,
    with_head,
    with_random_weights,
)
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.rule import Plan

_USUAL_DROPOUTS = ARCHITECTURES["bert"].dropouts
_NO_INPUTS = {"owners", "shared", "words"}  # of a batch's tensors, these are for the loss
_WEIGHTS = "model.safetensors"
_IMBALANCE = 0.4  # between two classes' shifts
_WIDTH_STEP = 32  # on a GPU, where cuDNN plans attention anew for each shape


class TaskModel(nn.Module):
    def __init__(self, name: str, task: Task, dropout: float, pretrained: bool = True) -> None:
        """Load the model with a head. Its `task` has the labels in the order of that head."""
        super().__init__()
        config, self._config_source = load_config(name), ConfigSource.of_saved_model(name)
        architecture = architecture_of(config)
        rates = architecture.dropouts if architecture.transform else _USUAL_DROPOUTS
        config.update({rate: dropout for rate in rates if hasattr(config, rate)})
        if pretrained:
            self.hf_model, self.task, is_new = with_head(name, config, task)
        else:
            self.hf_model, self.task, is_new = with_random_weights(config, task), task, True
        self.has_trained_pooler = pretrained and has_trained_pooler(name, self.hf_model)
        self.is_pretrained, self.terms = pretrained, [Term("loss", "labels")]
        # Of a family that is known not to see padding.
        self._longest = longest_row(config) if architecture.transform else None
        self._unscaled = self.task.logits_of(self.hf_model)
        scalable = output_layer(self.hf_model)[1].bias is not None
        self._has_kept_head, self._has_new_head = scalable and not is_new, scalable and is_new
        self._scale, shift = self.task.head_scaling() if scalable and is_new else (1.0, [0.0])
        self._shift = nn.Buffer(torch.tensor(shift), persistent=False)
        self._class_shifts: Tensor = nn.Buffer(torch.zeros(1), persistent=False)
        self._adversarial, self._embedding_factor = 0.0, 1.0
        self._loss_of: Callable[[Tensor, Tensor], Tensor] = self.task.loss

    def follow(self, plan: Plan) -> None:
        """Set how it will be trained."""
        self._adversarial, self._embedding_factor = plan.adversarial, plan.embedding_factor
        self._scale *= plan.head_factor if self._has_new_head else 1
        self._class_shifts = plan.class_balance * torch.tensor(self.task.class_shifts())
        if plan.shared_tokens:
            self.terms.append(Term("shared_loss", "shared_tokens", plan.shared_tokens))

    @property
    def unshared_embeddings(self) -> nn.Embedding | None:
        """The table of words, in a family where only the input is known to read it."""
        is_known = architecture_of(self.hf_model.config).classify
        return self.hf_model.get_input_embeddings() if is_known else None

    @property
    def rate_factors(self) -> dict[nn.Parameter, float]:
        if self._embedding_factor == 1:
            return {}
        return {self.hf_model.get_input_embeddings().weight: self._embedding_factor}

    def start_comparing(self, rows: list[Row], cls_id: int) -> None:
        """Give a model that has never seen a pair a head that matches their tokens."""
        if is_new_to_pairs(self.hf_model):
            counts = np.bincount(np.concatenate([row.input_ids for row in rows]))
            start_matching(self.hf_model, counts, cls_id)

    def share_out_classes(self, training_logits: Callable[[], Tensor]) -> None:
        """Centre the logits of a new head that gives one class to all of an imbalanced task.

        A weak encoder may rank the texts well with logits so small that their offset decides.
        """
        if self._has_new_head and self._class_shifts.max() - self._class_shifts.min() > _IMBALANCE:
            logits = training_logits()
            if len(logits.argmax(dim=1).unique()) == 1:
                self._shift.data = self._shift - logits.mean(dim=0).to(self._shift.device)

    def go_on_from(self, other: "TaskModel") -> None:
        """Take a fine-tuned model's weights and scaling, to learn soft targets from there."""
        self.hf_model.load_state_dict(other.hf_model.state_dict())
        self._scale = other._scale
        self._shift.data = other._shift.to(self._shift.device, copy=True)
        self._has_kept_head = self._has_new_head = False
        self._loss_of = self.task.student_loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if "shared" not in batch:
            return {"loss": self._perturbed_loss(batch)}
        layer = next(iter(architecture_of(self.hf_model.config).layers(self.hf_model.base_model)))
        states: list[Tensor] = []
        with layer[-1].register_forward_hook(lambda _, __, output: states.append(output)):
            loss = self._perturbed_loss(batch)
        labels = batch["shared"]
        shared = shared_sums(states[0][:, : labels.shape[1]], labels)
        return {"loss": loss, "shared_loss": shared["loss"]}

    def _perturbed_loss(self, batch: Batch) -> Tensor:
        # The first LayerNorm ends the embeddings, and gives a token the length of sqrt(width).
        norm = next((each for each in self.modules() if isinstance(each, nn.LayerNorm)), None)
        if not (self._adversarial and norm):
            return self._loss(batch)
        embedded: list[Tensor] = []
        with norm.register_forward_hook(lambda _, __, output: embedded.append(output)):
            loss = self._loss(batch)
        (slope,) = torch.autograd.grad(loss, embedded[0], retain_graph=True)
        # Moving [CLS] would outweigh all that a weak encoder reads of the text.
        beyond_cls = pad(slope[:, 1:].float(), (0, 0, 1, 0))
        direction = normalize(beyond_cls.flatten(1), eps=1e-20).view_as(slope)
        step = self._adversarial * slope.shape[-1] ** 0.5 * direction
        with norm.register_forward_hook(lambda _, __, output: output + step):
            return (loss + self._loss(batch)) / 2

    def _loss(self, batch: Batch) -> Tensor:
        labels, owners = batch["labels"], batch.get("owners")
        logits = self._logits({name: batch[name] for name in batch.keys() - _NO_INPUTS})
        if "words" in batch:  # a word's logits are the mean of its tokens'
            words = batch["words"][..., None].expand_as(logits)
            means = logits.scatter_reduce(1, words, logits, "mean", include_self=False)
            logits = means.gather(1, words)
        if owners is not None:  # a text's logits are the mean of its windows'
            zeros = logits.new_zeros(len(labels), *logits.shape[1:])
            counts = zeros.index_add(0, owners, torch.ones_like(logits))
            logits = zeros.index_add(0, owners, logits) / counts
        return self._loss_of(logits + self._class_shifts, labels)

    def scale_kept_head(self, predict: Callable[[list[Example]], list[list[Any]]]) -> None:
        """Bring a trained head into the range of the labels. Every rank must call this."""
        if self._has_kept_head:
            self._scale, shift = self.task.kept_head_scaling(predict)
            self._shift.copy_(torch.tensor(shift))

    def _logits(self, batch: Batch) -> Tensor:
        width = batch["input_ids"].shape[1]
        if self._longest and batch["input_ids"].is_cuda:
            spare = min(-width % _WIDTH_STEP, self._longest - width)
            batch = {
                name: pad(each, (0, spare), value=pad_id_of(self.hf_model) * (name == "input_ids"))
                for name, each in batch.items()
                if name != "labels"
            }
        return self._unscaled(batch)[:, :width].float() * self._scale + self._shift

    def batching(self, most_rows: int) -> Batching:
        """Return how to batch its rows, so that no row's score depends on its neighbours."""
        is_blind = architecture_of(self.hf_model.config).transform or not sees_padding(
            self.hf_model
        )
        return Batching(most_rows if is_blind else 1)

    def logits(self, rows: list[Row], pad_id: int, size: int, accelerator: Accelerator) -> Tensor:
        """Return the logits for the rows' labels: [labels, outputs]. Every rank must call this."""
        batching = self.batching(size)

        def of_a_batch(batch: Batch) -> Any:
            with accelerator.autocast():
                return self._logits(batch).cpu().numpy()

        def of_a_rank(numbers: Sequence[int]) -> Iterator[list[Any]]:
            own = [rows[number] for number in numbers]
            found = batching.at_scored_positions(own, pad_id, accelerator.device, of_a_batch)
            yield list(zip(numbers, found, strict=True))

        by_row = sorted(score_on_all_ranks(self, accelerator, range(len(rows)), of_a_rank, []))
        return torch.from_numpy(mean_over_windows(rows, (own for _, own in by_row)))

    def save_weights(self, checkpoint: Path) -> None:
        save_model(self.hf_model, str(checkpoint / _WEIGHTS))

    def restore(self, checkpoint: Path) -> None:
        load_model(self.hf_model, checkpoint / _WEIGHTS)

    @torch.no_grad()
    def save(self, folder: Path, settings: TaskSettings) -> None:
        """Export it, with any scaling in the head, and with what `predict` needs to know."""
        if self._scale != 1 or self._shift.any():
            _, layer = output_layer(self.hf_model)
            layer.weight *= self._scale
            layer.bias.mul_(self._scale).add_(self._shift)
            self._scale = 1.0
            self._shift.zero_()
        config = self.hf_model.config
        vars(config).pop("text_division", None)  # of a tagger that it started from
        config.update(self.task.remembered)
        config.finetuned_fields = {name: getattr(settings, name) for name in REMEMBERED_FIELDS}
        self._config_source.save(self.hf_model, folder)
