"""Reading the steps' results back, a few steps at a time, since each reading stalls a GPU."""

import math
import time
from dataclasses import replace

from torch import Tensor

from pretrain.errors import require
from pretrain.metrics import Progress, Tally
from pretrain.model.cost import product_rate, training_flops
from pretrain.runtime.distributed import compute_dtype
from pretrain.training.trainer import Trainer

_MOST_UNREAD_STEPS = 20  # so that a run that has diverged soon ends


class Meter:
    def __init__(self, trainer: Trainer, row_length: int) -> None:
        self._trainer, self._row_length = trainer, row_length
        accelerator = trainer.accelerator
        rate = product_rate(accelerator.device, compute_dtype(accelerator))
        self._peak = rate * accelerator.num_processes
        self._records: list[Tensor] = []
        self.restart()

    def restart(self) -> None:
        """Scoring and saving do not count as training time."""
        self._started = time.perf_counter()

    def note(self, record: Tensor) -> None:
        self._records.append(record)

    @property
    def overdue(self) -> bool:
        return len(self._records) >= _MOST_UNREAD_STEPS

    def update(self, progress: Progress) -> float:
        """Add the noted steps to `progress`, and return the last gradient's norm."""
        steps = self._trainer.read(self._records)
        seconds = (time.perf_counter() - self._started) / len(steps)
        self._records.clear()
        for tally, norm in steps:
            progress.step += 1
            # fp16's loss scaler overflows on purpose now and then, and skips that step.
            losses = tally.loss + tally.pair_loss + tally.boundary_loss
            require(
                math.isfinite(losses + (0 if self._trainer.accelerator.scaler else norm)),
                f"The loss or its gradient is not finite at step {progress.step}. Lower "
                "train.learning_rate. Earlier checkpoints are untouched.",
            )
            progress.total += replace(tally, seconds=seconds)
            progress.unlogged += replace(tally, seconds=seconds)
        return steps[-1][1]

    def utilisation(self, tally: Tally) -> float:
        """The share of the devices' measured matrix-product rate that went into the model.

        Added slots and extra heads are not counted, so their objectives read low.
        """
        config = self._trainer.model.stock.config
        flops = training_flops(config, tally.tokens, self._row_length, tally.targets)
        return float(flops / tally.seconds / self._peak)
