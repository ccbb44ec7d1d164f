"""How much of the devices' arithmetic a run uses."""

import time
from functools import cache
from typing import Any

import torch


def training_flops(
    config: Any, positions: float, row_length: int, targets: float, sampled: int | None = None
) -> float:
    """Count the operations of the matrix products, forward and backward.

    The last layer counts at the targets only. Added positions and extra heads are left out, so
    objectives that have them read low. `sampled` is the size of any sampled softmax.
    """
    config = config.get_text_config()
    width, layers = getattr(config, "hidden_size", 0), getattr(config, "num_hidden_layers", 0)
    keys_and_values = 2 * width**2
    the_rest = 2 * width**2 + 2 * width * getattr(config, "intermediate_size", 4 * width)
    the_rest += 2 * row_length * width
    head = width**2 + width * (sampled or config.vocab_size)
    multiplications = (
        positions * layers * keys_and_values
        + (positions * (layers - 1) + targets) * the_rest
        + targets * head
    )
    return float(3 * 2 * multiplications)


@cache
def product_rate(device: torch.device, dtype: torch.dtype, repeats: int = 5) -> float:
    """Measure FLOP/s, as the best of a few large matrix products."""
    size = 1024 if device.type == "cpu" else 8192
    square = torch.randn(size, size, generator=torch.Generator(device), device=device, dtype=dtype)
    product, best = torch.empty_like(square), 0.0
    for _ in range(repeats):
        started = time.perf_counter()
        torch.mm(square, square, out=product)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best
