"""One optimiser step, which comes out the same however its rows are divided."""

from contextlib import nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor
from transformers import BertForMaskedLM

from pretrain.data.stream import Share
from pretrain.model.masked_lm import MaskedLM
from pretrain.seeding import key
from pretrain.settings import LoopSettings
from pretrain.training.optimiser import learning_rate, make_optimiser
from pretrain.training.tally import Tally


class Learner:
    def __init__(
        self, stock: BertForMaskedLM, settings: LoopSettings, seed: int, accelerator: Accelerator
    ) -> None:
        self.accelerator = accelerator
        self.model = MaskedLM(stock).to(accelerator.device)
        self._synchronised, self.optimiser = accelerator.prepare(
            self.model, make_optimiser(stock, settings)
        )
        self._settings = settings
        self._seed = seed

    def step(self, share: Share) -> tuple[Tally, float]:
        """Returns the step's totals over all ranks, and the gradient's norm before clipping."""
        tally = self.accumulate_gradients(share)
        limit = self._settings.max_grad_norm or torch.inf
        norm = self.accelerator.clip_grad_norm_(self.model.parameters(), limit)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(share.step, self._settings)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return tally, float(norm)

    def accumulate_gradients(self, share: Share) -> Tally:
        """The gradient of the loss summed over every rank's targets and divided by their count."""
        accelerator = self.accelerator
        self.model.train()
        counts = self.sum_over_ranks([share.targets, share.content_tokens, share.tokens])
        # DDP averages over ranks and accelerate over its accumulation steps: undo both.
        averaged_over = accelerator.num_processes * accelerator.gradient_accumulation_steps
        weight = (averaged_over / counts[0].clamp(min=1)).float()
        sums = torch.zeros(2, dtype=torch.float64, device=accelerator.device)
        for index, batch in enumerate(share.micro_batches):
            self._seed_dropout(share.step, index)
            last = index == len(share.micro_batches) - 1
            with nullcontext() if last else accelerator.no_sync(self._synchronised):
                outcome = self._synchronised(send_to_device(batch, accelerator.device))
                accelerator.backward(outcome.loss * weight)
            sums[0] += outcome.loss.detach()
            sums[1] += outcome.correct
        return Tally(*self.sum_over_ranks(sums).tolist(), *counts.tolist())

    def sum_over_ranks(self, values: Tensor | list[int]) -> Tensor:
        tensor = torch.as_tensor(values, dtype=torch.float64, device=self.accelerator.device)
        total: Tensor = self.accelerator.reduce(tensor, "sum")
        return total

    def _seed_dropout(self, step: int, micro_batch: int) -> None:
        """Keyed, so that a checkpoint needs no generator state."""
        seed = key(self._seed, "dropout", step, self.accelerator.process_index, micro_batch)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
