"""The arithmetic that a step needs, and the rate at which a device can do it."""

import time
from typing import Any

import torch


def training_flops(config: Any, positions: float, row_length: int, targets: float) -> float:
    """Of the matrix products, forward and backward, with the last layer at the targets only."""
    width = config.hidden_size
    keys_and_values = 2 * width**2
    the_rest = 2 * width**2 + 2 * width * getattr(config, "intermediate_size", 4 * width)
    the_rest += 2 * row_length * width
    head = width**2 + width * config.vocab_size
    multiplications = (
        positions * config.num_hidden_layers * keys_and_values
        + (positions * (config.num_hidden_layers - 1) + targets) * the_rest
        + targets * head
    )
    return float(3 * 2 * multiplications)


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
