"""The one optimiser step, for pretraining and fine-tuning, however its rows are divided."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from pretrain.config.train import LoopSettings
from pretrain.data.dataset import RankBatch
from pretrain.data.schedule import Schedule
from pretrain.metrics import Term, Totals
from pretrain.model.architectures import architecture_of
from pretrain.runtime.allocator import keep_freed_memory, release_freed_memory
from pretrain.seeding import key
from pretrain.training.optimiser import make_optimiser
from pretrain.training.sparse_rows import SparseRows

_TOKENS_BETWEEN_RELEASES = 50_000


class PendingStep(NamedTuple):
    """One rank's sums and counts, which may still be being computed on the device."""

    names: list[str]
    values: Tensor  # the named ones, then the weighted loss, then a share of the gradient's norm


class StepInputs(NamedTuple):
    counts: Tensor  # this rank's
    divisors: Tensor  # of the terms, over all ranks


class StepResult(NamedTuple):
    totals: Totals  # over all ranks
    loss: float  # the weighted sum of all its terms
    gradient_norm: float  # before clipping


class Trainer:
    """The trainer of a model that returns named sums, whose `terms` make up the loss."""

    def __init__(
        self, model: Any, settings: LoopSettings, seed: int, accelerator: Accelerator
    ) -> None:
        self.accelerator, self.settings, self._seed = accelerator, settings, seed
        self.schedule = Schedule(settings.steps)
        if accelerator.device.type == "cpu":
            keep_freed_memory()
        self.model = model.to(accelerator.device).train()  # transformers loads it in eval mode
        config = model.hf_model.config
        uses_all = architecture_of(config).transform and config.tie_word_embeddings
        if accelerator.ddp_handler and not uses_all:
            # Another family's forward may leave out a whole layer, and an untied head a spare bias.
            accelerator.ddp_handler.find_unused_parameters = True
        self._synchronised, self.optimiser = accelerator.prepare(
            model, make_optimiser(model, settings)
        )
        self._parameters = list(model.parameters())
        # Ranks exchange dense gradients, and a GPU would stall to make a sparse one.
        is_alone = accelerator.device.type == "cpu" and accelerator.num_processes == 1
        table = getattr(model, "unshared_embeddings", None)
        self._sparse_rows = SparseRows(table, self.optimiser) if table and is_alone else None
        self._unreleased = 0.0  # the tokens read since freed memory was last handed back
        self._terms: list[Term] = model.terms
        self._weights = self._on_device([term.weight for term in self._terms])
        self._copied = torch.cuda.Event() if accelerator.device.type == "cuda" else None

    @property
    def hardware(self) -> str:
        accelerator = self.accelerator
        precision = (
            "float32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
        )
        processes = "1 process" if (n := accelerator.num_processes) == 1 else f"{n} processes"
        return f"{processes} on {accelerator.device.type}, {precision}"

    def step(self, batch: RankBatch, asks_to_stop: bool = False) -> PendingStep:
        """Take an optimiser step without waiting for the device. `read` waits for it."""
        self._set_rate(self.schedule.rate(batch.step, self.settings))
        pending = self._update(batch, self._exchange(batch, asks_to_stop))
        self._unreleased += batch.counts["tokens"]
        if self._unreleased >= _TOKENS_BETWEEN_RELEASES and self.accelerator.device.type == "cpu":
            release_freed_memory()
            self._unreleased = 0.0
        return pending

    def any_rank_asked_to_stop(self) -> bool:
        """Whether one did before the latest step. Does not wait for that step's kernels."""
        if self._copied:
            self._copied.synchronize()
        return bool(self._stop_requests)

    def read(self, steps: list[PendingStep]) -> list[StepResult]:
        """Return the steps' results, summed over the ranks. Every rank must call this."""
        values = self.accelerator.reduce(torch.stack([step.values for step in steps]), "sum")
        return [
            StepResult(Totals(zip(step.names, sums, strict=True)), float(np.float32(loss)), norm)
            for step, (*sums, loss, norm) in zip(steps, values.tolist(), strict=True)
        ]

    def accumulate_gradients(self, batch: RankBatch) -> PendingStep:
        """Compute each term's gradient: its sum over all ranks' targets, over their count."""
        return self._accumulate(batch, self._exchange(batch, asks_to_stop=False))

    def _set_rate(self, rate: float | Tensor) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"] if "factor" in group else rate

    def _counted(self, batch: RankBatch) -> list[str]:
        return [*(term.divisor for term in self._terms), *batch.counts]

    def _exchange(self, batch: RankBatch, asks_to_stop: bool) -> StepInputs:
        if not self.model.training:
            self.model.train()
        own = [batch.counts[name] for name in self._counted(batch)]
        counts = self._on_device([*own, asks_to_stop])
        totals = self.accelerator.reduce(counts, "sum")
        self._stop_requests = totals[-1].to("cpu", non_blocking=True)
        if self._copied:
            self._copied.record()
        return StepInputs(counts[:-1], totals[: len(self._terms)])

    def _update(self, batch: RankBatch, inputs: StepInputs) -> PendingStep:
        names, values = self._accumulate(batch, inputs)
        limit = self.settings.max_grad_norm or torch.inf
        rows = self._sparse_rows
        clipped = rows.to_clip(self._parameters) if rows else self._parameters
        norm = self.accelerator.clip_grad_norm_(clipped, limit)
        if rows:
            rows.update()
        self.optimiser.step()
        self.optimiser.zero_grad()
        share = norm.double()[None] / self.accelerator.num_processes
        return PendingStep(names, torch.cat([values, share]))

    def _accumulate(self, batch: RankBatch, inputs: StepInputs) -> PendingStep:
        accelerator, terms, counts = self.accelerator, self._terms, inputs.counts
        # DDP averages over ranks and accelerate over its accumulation steps: undo both.
        averaged_over = accelerator.num_processes * accelerator.gradient_accumulation_steps
        weights = self._weights * (not batch.idle) * averaged_over
        weights = (weights / inputs.divisors.clamp(min=1)).float()
        sums, total = counts.new_zeros(()), weights.new_zeros(1)
        for index, micro_batch in enumerate(batch.micro_batches.to(accelerator.device)):
            self._seed_dropout(batch.step, index)
            last = index == len(batch.micro_batches) - 1
            with nullcontext() if last else accelerator.no_sync(self._synchronised):
                named = self._synchronised(micro_batch)
                loss = (torch.stack([named[term.total] for term in terms]) * weights).sum()
                accelerator.backward(loss)
            sums = sums + torch.stack(list(named.values())).detach().double()
            total += loss.detach() / averaged_over
        values = torch.cat([sums * (not batch.idle), counts, total.double()])
        return PendingStep([*named, *self._counted(batch)], values)

    def _on_device(self, values: list[float]) -> Tensor:
        on_host = torch.tensor(values, dtype=torch.float64)
        return on_host.to(self.accelerator.device, non_blocking=True)

    def _seed_dropout(self, step: int, micro_batch: int) -> None:
        """Seed dropout by the step, so that a checkpoint needs no generator state."""
        keyed = key(self._seed, "dropout", step, self.accelerator.process_index, micro_batch)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(keyed)
        else:
            torch.default_generator.manual_seed(keyed)
