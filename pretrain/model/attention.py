"""The attention mask, and the kernels of attention and dropout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pretrain.arrays import Batch

_LEVELS = 1 << 16


@dataclass(frozen=True)
class Kernels:
    """Choices that change speed and memory, and the result by rounding alone."""

    compile: bool = False
    recompute: bool = False
    by_document: bool = False
    fast_math: bool = False
    static_shapes: bool = False  # of training batches, as `data/shapes.py` pads them
    on_gpu: bool = False


def product_dtype(weight: Tensor) -> torch.dtype:
    """Return the type of a matrix product with this weight, under any autocast."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def masked_out(rows: Mapping[str, Any], at_queries: Callable[[str], Any]) -> Any:
    """Flag the hidden [rows, queries, keys]. `at_queries` gives an array's [rows, queries].

    Query i attends to key j of its own document if reveal[j] <= clock[i] <= expiry[j]. Packing and
    every objective are values of these arrays.
    """
    masked = at_queries("document_ids")[:, :, None] != rows["document_ids"][:, None]
    if "clock" in rows:
        clock = at_queries("clock")[:, :, None]
        masked |= rows["reveal"][:, None] > clock
        if "expiry" in rows:
            masked |= rows["expiry"][:, None] < clock
    return masked


def attention_mask(
    batch: Batch, dtype: torch.dtype, queries: Tensor | None = None
) -> Tensor | None:
    """Return the mask, as [rows, 1, queries, keys], or None if nothing is masked.

    Additive, because that is the one form that every attention kernel in transformers reads
    correctly. Padding is a document of its own, so no query is left without a key.
    """
    if "document_ids" not in batch:
        return None

    def at_queries(name: str) -> Tensor:
        return batch[name] if queries is None else batch[name].gather(1, queries)

    masked = masked_out(batch, at_queries)[:, None]
    mask = torch.zeros(masked.shape, dtype=dtype, device=masked.device)
    return mask.masked_fill_(masked, torch.finfo(dtype).min)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rate: float) -> Tensor:
    """Compute attention on [rows, positions, heads, head width]. `rate` is that of dropout."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    if rate and query.device.type == "cpu":
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        mixed = dropout((scores if mask is None else scores + mask).softmax(dim=-1), rate) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask, rate)
    return mixed.transpose(1, 2)


def attend_by_document(query: Tensor, key: Tensor, value: Tensor, starts: Tensor) -> Tensor:
    """Run flash attention on each document alone. It needs a GPU in half precision."""
    from torch.nn.attention.varlen import varlen_attn

    longest = query.shape[1]
    flat = (tensor.flatten(0, 1) for tensor in (query, key, value))
    mixed: Tensor = varlen_attn(*flat, starts, starts, longest, longest)  # type: ignore[assignment, arg-type, call-arg]
    return mixed.view(query.shape)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout. On a CPU the rate is rounded down to a multiple of 1/65,536."""
    if not rate:
        return values
    if values.device.type != "cpu" or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(values, rate)
    dropped, count = int(rate * _LEVELS), values.numel()
    bits = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[:count].view(values.shape) >= dropped - _LEVELS // 2
    return values * kept.view(torch.uint8).to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))
