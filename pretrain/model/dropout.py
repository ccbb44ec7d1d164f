"""Dropout that is quick on a CPU, where torch draws one number at a time for each element."""

import torch
from torch import Tensor

_LEVELS = 1 << 16


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU the rate is rounded down to a multiple of 1/65,536."""
    if not rate:
        return values
    if values.device.type != "cpu" or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(values, rate)
    dropped, count = int(rate * _LEVELS), values.numel()
    bits = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[:count].view(values.shape) >= dropped - _LEVELS // 2
    return values * kept.view(torch.uint8).to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))
