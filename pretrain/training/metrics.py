"""A run's training metrics. Steps are read back a few at a time, since each read stalls a GPU."""

import math
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from pretrain.errors import require
from pretrain.metrics import Metrics, Totals
from pretrain.runtime.distributed import compute_dtype
from pretrain.training.trainer import PendingStep, Trainer

_MOST_UNREAD_STEPS = 20  # so that a run that has diverged soon ends


@dataclass
class Progress:
    """All that a checkpoint needs beyond the weights and the optimiser."""

    step: int = 0
    total: Totals = field(default_factory=Totals)
    unlogged: Totals = field(default_factory=Totals)  # since the last line of metrics.jsonl
    initial_loss: float | None = None  # held-out, before the first step
    # The schedule's own lists, if it is timed or extended.
    plans: list[list[int]] = field(default_factory=list)
    extensions: list[int] = field(default_factory=list)


def rates(totals: Totals) -> Metrics:
    return {
        "mask_rate": totals["targets"] / totals["content_tokens"],
        "tokens_per_second": totals["tokens"] / totals["seconds"],
    }


class TrainingMetrics:
    def __init__(self, trainer: Trainer, progress: Progress, row_length: int) -> None:
        self._trainer, self._progress, self._row_length = trainer, progress, row_length
        accelerator = trainer.accelerator
        rate = product_rate(accelerator.device, compute_dtype(accelerator))
        self._peak = rate * accelerator.num_processes
        self._pending: list[PendingStep] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        """Scoring and saving do not count as training time."""
        self._started = time.perf_counter()

    def add(self, step: PendingStep) -> None:
        self._pending.append(step)

    @property
    def overdue(self) -> bool:
        return len(self._pending) >= _MOST_UNREAD_STEPS

    def read(self) -> None:
        """Add the pending steps to the run's progress."""
        progress, results = self._progress, self._trainer.read(self._pending)
        timing = {"seconds": (time.perf_counter() - self._started) / len(results)}
        self._pending.clear()
        for step, (totals, loss, norm) in enumerate(results, progress.step - len(results) + 1):
            # fp16's loss scaler overflows on purpose now and then, and skips that step.
            require(
                math.isfinite(loss + (0 if self._trainer.accelerator.scaler else norm)),
                f"The loss or its gradient is not finite at step {step}. Lower "
                "train.learning_rate. Earlier checkpoints are untouched.",
            )
            progress.total += totals + timing
            progress.unlogged += totals + timing
        self._gradient_norm = results[-1].gradient_norm

    def since_last_logged(self, rate: float) -> Metrics:
        """`utilisation` is the share of the devices' measured matrix-product rate that was used.

        Added positions and extra heads are not counted, so their objectives read low.
        """
        model, recent = self._trainer.model, self._progress.unlogged
        self._progress.unlogged = Totals()
        config = model.hf_model.config
        flops = training_flops(config, recent["tokens"], self._row_length, recent["targets"])
        return {
            **model.objective.metrics(recent),
            "lr": rate,
            "grad_norm": self._gradient_norm,
            "tokens": int(self._progress.total["tokens"]),
            **rates(recent),
            "utilisation": flops / recent["seconds"] / self._peak,
        }


def training_flops(config: Any, positions: float, row_length: int, targets: float) -> float:
    """Of the matrix products, forward and backward, with the last layer at the targets only."""
    config = config.get_text_config()
    width, layers = getattr(config, "hidden_size", 0), getattr(config, "num_hidden_layers", 0)
    keys_and_values = 2 * width**2
    the_rest = 2 * width**2 + 2 * width * getattr(config, "intermediate_size", 4 * width)
    the_rest += 2 * row_length * width
    head = width**2 + width * config.vocab_size
    multiplications = (
        positions * layers * keys_and_values
        + (positions * (layers - 1) + targets) * the_rest
        + targets * head
    )
    return float(3 * 2 * multiplications)


@cache
def product_rate(device: torch.device, dtype: torch.dtype, repeats: int = 5) -> float:
    """FLOP/s in the best of a few large matrix products."""
    size = 1024 if device.type == "cpu" else 8192
    square = torch.randn(size, size, generator=torch.Generator(device), device=device, dtype=dtype)
    product, best = torch.empty_like(square), 0.0
    for _ in range(repeats):
        started = time.perf_counter()
        torch.mm(square, square, out=product)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best
