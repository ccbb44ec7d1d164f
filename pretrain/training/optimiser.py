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


def adamw(model: Any, settings: LoopSettings) -> AdamW:
    """Make AdamW. A model may ask for a higher rate on its words' embeddings."""
    groups = decay_groups(model)
    if (factor := getattr(model, "embedding_factor", 1)) != 1:
        words, matrices = model.hf_model.get_input_embeddings().weight, groups[0]["params"]
        groups[0]["params"] = [(name, p) for name, p in matrices if p is not words]
        groups.append({"params": [(n, p) for n, p in matrices if p is words], "factor": factor})
    return AdamW(groups, **adamw_options(settings))


def adamw_options(settings: LoopSettings) -> dict[str, Any]:
    rates = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    return rates | {"betas": (0.9, 0.98), "eps": 1e-6, "fused": True}


def decay_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Return the matrices, and then the biases and LayerNorm gains, which are not decayed."""
    named = list(model.named_parameters())
    return [
        {"params": [(name, p) for name, p in named if p.ndim > 1]},
        {"params": [(name, p) for name, p in named if p.ndim <= 1], "weight_decay": 0.0},
    ]
