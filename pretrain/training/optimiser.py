"""The table of optimisers, and which parameters they decay."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer

from pretrain.config.train import LoopSettings
from pretrain.errors import chosen

OPTIMISERS = {"adamw": "pretrain.training.optimiser:adamw", "muon": "pretrain.training.muon:Muon"}


def make_optimiser(model: nn.Module, settings: LoopSettings) -> Optimizer:
    make: Callable[..., Optimizer] = chosen("train.optimiser", settings.optimiser, OPTIMISERS)
    return make(model, settings)


def adamw(model: nn.Module, settings: LoopSettings) -> AdamW:
    return AdamW(parameter_groups(model), **adamw_options(settings))


def adamw_options(settings: LoopSettings) -> dict[str, Any]:
    rates = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    return rates | {"betas": (0.9, 0.98), "eps": 1e-6, "fused": True}


def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Group the parameters by their rate and decay. The matrices at the usual rate come first.

    Biases and LayerNorm gains are not decayed. A model's `rate_factors` may speed some up.
    """
    factors: dict[nn.Parameter, float] = getattr(model, "rate_factors", {})
    groups: dict[tuple[bool, float], list[Any]] = {(True, 1): []}
    for name, parameter in model.named_parameters():
        kind = parameter.ndim > 1, factors.get(parameter, 1)
        groups.setdefault(kind, []).append((name, parameter))
    return [
        {"params": named}
        | ({} if is_matrix else {"weight_decay": 0.0})
        | ({} if factor == 1 else {"factor": factor})
        for (is_matrix, factor), named in groups.items()
    ]
