"""Fitting a step to the device: the micro-batch, the loader's workers and the static shapes."""

import math
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from pretrain.cache.workers import can_fork, cores_for_a_rank
from pretrain.config.train import CPU_MICRO_BATCH, LoopSettings
from pretrain.data.dataset import MaskedRows
from pretrain.data.shapes import StaticShapes
from pretrain.model.attention import Kernels
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.distributed import least_of_all_ranks

# Of the memory that the weights leave. A CUDA graph keeps its own, while scoring takes more.
_ACTIVATION_SHARE = 0.4
_BYTES_A_PARAMETER = 20  # the weight, its half-precision copy, gradients and two moments
_MOST_TOKENS = 1 << 17  # in a micro-batch; more is no faster
_PROBE_TOKENS = 2048
_MOST_WORKERS = 6
_SAMPLES = 12


def fit_to_device(
    settings: LoopSettings, model: MaskedLM, rows: MaskedRows, accelerator: Accelerator
) -> LoopSettings:
    """Fill in `micro_batch_size` and `workers`, if they are unset. Every rank must call this.

    All ranks take the smallest micro-batch of any, since scoring deals the rows out by its size.
    """
    on_gpu = accelerator.device.type == "cuda"
    size, workers = settings.micro_batch_size, settings.workers
    if workers is None:
        workers = min(max(1, cores_for_a_rank() - 2), _MOST_WORKERS) if on_gpu and can_fork() else 0
    if size is None and on_gpu:
        model.use(Kernels(recompute=settings.gradient_checkpointing))
        most = _most_rows(model, rows, accelerator)
        own = math.ceil(settings.batch_size / accelerator.num_processes)
        size = math.ceil(own / math.ceil(own / most)) if own > most else most
    size = least_of_all_ranks(size or CPU_MICRO_BATCH)
    return replace(settings, micro_batch_size=size, workers=workers)


def _most_rows(model: MaskedLM, rows: MaskedRows, accelerator: Accelerator) -> int:
    """Estimate the rows that fit, from the memory that forward passes of two sizes take."""
    model.to(accelerator.device).train()

    def peak(count: int) -> int:
        (batch,), _ = rows.batches(np.arange(count), count, progress=0.0)
        torch.cuda.reset_peak_memory_stats()
        with accelerator.autocast():
            model(send_to_device(batch, accelerator.device))
        return torch.cuda.max_memory_allocated()

    length = rows.packed.row_length
    few = math.ceil(_PROBE_TOKENS / length)
    smaller, larger = peak(few), peak(2 * few)
    state = _BYTES_A_PARAMETER * sum(parameter.numel() for parameter in model.parameters())
    # Other programs may be using the GPU. What this process has reserved is its own to use.
    room = _ACTIVATION_SHARE * (torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - state)
    return max(1, min(int(room * few / max(1, larger - smaller)), _MOST_TOKENS // length))


def static_shapes(rows: MaskedRows, micro_batch_size: int) -> StaticShapes:
    numbers = np.arange(_SAMPLES * micro_batch_size)
    points = np.linspace(0, 1, 5).tolist() if rows.masker.strategy.scheduled else [0.0]
    return StaticShapes.fitting(rows.batches(numbers, micro_batch_size, at)[0] for at in points)
