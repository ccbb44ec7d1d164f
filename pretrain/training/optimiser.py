"""The table of optimisers, and which parameters they decay."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer

from pretrain.config.train import LoopSettings
from pretrain.errors import chosen

OPTIMISERS = {"adamw": "pretrain.training.optimiser:adamw", "muon": "pretrain.training.muon:Muon"}
_BETAS = (0.9, 0.98)


def make_optimiser(model: nn.Module, settings: LoopSettings) -> Optimizer:
    make: Callable[..., Optimizer] = chosen("train.optimiser", settings.optimiser, OPTIMISERS)
    return make(model, settings)


def adamw(model: nn.Module, settings: LoopSettings) -> AdamW:
    return AdamW(parameter_groups(model), **adamw_options(settings))


def adamw_options(settings: LoopSettings) -> dict[str, Any]:
    rates = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    return rates | {"betas": _BETAS, "eps": 1e-6, "fused": True}


def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Group the parameters by their rate and decay. The matrices at the usual rate come first.

    Biases and LayerNorm gains are not decayed. A model's `rate_factors` may speed some up. Its
    `unshared_embeddings` have neither decay nor momentum, so that a row moves only when it is read.
    """
    factors: dict[nn.Parameter, float] = getattr(model, "rate_factors", {})
    table = getattr(model, "unshared_embeddings", None)
    groups: dict[tuple[bool, bool, float], list[Any]] = {(True, False, 1): []}
    for name, parameter in model.named_parameters():
        is_table = table is not None and parameter is table.weight
        kind = parameter.ndim > 1 and not is_table, is_table, factors.get(parameter, 1)
        groups.setdefault(kind, []).append((name, parameter))
    return [
        {"params": named}
        | ({} if is_decayed else {"weight_decay": 0.0})
        | ({"betas": (0.0, _BETAS[1])} if is_table else {})
        | ({} if factor == 1 else {"factor": factor})
        for (is_decayed, is_table, factor), named in groups.items()
    ]
