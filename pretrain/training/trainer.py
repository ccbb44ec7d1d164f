"""One optimiser step, which comes out the same however its rows are divided."""

from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from pretrain.data.dataset import RankBatch
from pretrain.errors import require
from pretrain.metrics import Tally
from pretrain.model.attention import Kernels
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.allocator import keep_freed_memory, release_freed_memory
from pretrain.runtime.distributed import compute_dtype
from pretrain.seeding import key
from pretrain.settings.train import LoopSettings
from pretrain.training.optimiser import learning_rate, make_optimiser

_STEPS_BETWEEN_RELEASES = 25
_HEADS = 3  # tokens, pairs and boundaries


class Trainer:
    def __init__(
        self, model: MaskedLM, settings: LoopSettings, seed: int, accelerator: Accelerator
    ) -> None:
        self.accelerator = accelerator
        if accelerator.device.type == "cpu":
            keep_freed_memory()
        self.model = model.to(accelerator.device)
        model.use(_kernels(settings, model.stock.config, accelerator))
        self._synchronised, self.optimiser = accelerator.prepare(
            self.model, make_optimiser(model, settings)
        )
        self._parameters = list(self.model.parameters())
        self._settings = settings
        self._seed = seed
        self._copied = torch.cuda.Event() if accelerator.device.type == "cuda" else None

    def step(self, share: RankBatch, asks_to_stop: bool = False) -> Tensor:
        """Returns this rank's record of the step, for `read`. Nothing here waits for the device."""
        sums = self.accumulate_gradients(share, asks_to_stop)
        limit = self._settings.max_grad_norm or torch.inf
        norm = self.accelerator.clip_grad_norm_(self._parameters, limit)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(share.step, self._settings)
        self.optimiser.step()
        self.optimiser.zero_grad()
        if share.step % _STEPS_BETWEEN_RELEASES == 0 and self.accelerator.device.type == "cpu":
            release_freed_memory()
        return torch.cat([sums, norm.double()[None] / self.accelerator.num_processes])

    def any_rank_asked_to_stop(self) -> bool:
        """In the last step. A GPU is waited for only as far as that step's beginning."""
        if self._copied:
            self._copied.synchronize()
        return bool(self._stop_requests)

    def read(self, records: list[Tensor]) -> list[tuple[Tally, float]]:
        """Each step's totals over all ranks, and its gradient's norm before clipping."""
        totals = self.sum_over_ranks(torch.stack(records)).tolist()
        return [(Tally(*sums), norm) for *sums, norm in totals]

    def accumulate_gradients(self, share: RankBatch, asks_to_stop: bool = False) -> Tensor:
        """The gradient of each loss, summed over all ranks' targets and divided by their count."""
        accelerator = self.accelerator
        if not self.model.training:
            self.model.train()
        counts = self._on_device([*share.counts, asks_to_stop])
        totals = self.sum_over_ranks(counts)
        self._stop_requests = totals[-1].to("cpu", non_blocking=True)
        if self._copied:
            self._copied.record()
        # DDP averages over ranks and accelerate over its accumulation steps: undo both.
        averaged_over = accelerator.num_processes * accelerator.gradient_accumulation_steps
        weights = (averaged_over / totals[:_HEADS].clamp(min=1)).float()
        sums = counts.new_zeros(2 * _HEADS)
        for index, batch in enumerate(share.micro_batches):
            seed_dropout(accelerator, self._seed, share.step, index)
            last = index == len(share.micro_batches) - 1
            with nullcontext() if last else accelerator.no_sync(self._synchronised):
                outcome = self._synchronised(
                    send_to_device(batch, accelerator.device, non_blocking=True)
                )
                accelerator.backward((outcome[::2] * weights).sum())
            sums += outcome.detach()
        return torch.cat([sums, counts[:-1]])

    def sum_over_ranks(self, values: Tensor) -> Tensor:
        total: Tensor = self.accelerator.reduce(values.to(self.accelerator.device), "sum")
        return total

    def _on_device(self, values: list[int]) -> Tensor:
        return torch.tensor(values).double().to(self.accelerator.device, non_blocking=True)


def seed_dropout(accelerator: Accelerator, seed: int, step: int, micro_batch: int) -> None:
    """Keyed, so that a checkpoint needs no generator state."""
    keyed = key(seed, "dropout", step, accelerator.process_index, micro_batch)
    if accelerator.device.type == "cuda":
        torch.cuda.manual_seed(keyed)
    else:
        torch.default_generator.manual_seed(keyed)


def _kernels(settings: LoopSettings, config: Any, accelerator: Accelerator) -> Kernels:
    by_document = settings.attention == "varlen"
    require(
        not by_document
        or (
            compute_dtype(accelerator).itemsize == 2
            and torch.cuda.get_device_capability()[0] >= 8
            and config.hidden_size // config.num_attention_heads % 8 == 0
        ),
        "train.attention=varlen needs an Ampere GPU or newer, bf16 or fp16, and heads whose width "
        "is a multiple of 8. Set train.attention=dense.",
    )
    return Kernels(settings.compile, settings.gradient_checkpointing, by_document)
