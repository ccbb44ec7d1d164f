"""Masked-language-model pretraining: the command line, `run`, `Masker` and `MaskingCollator`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pretrain.api.collator import MaskingCollator
    from pretrain.api.masker import Masker
    from pretrain.api.run import run

__all__ = ["Masker", "MaskingCollator", "run"]

_HOMES = {
    "Masker": "pretrain.api.masker",
    "MaskingCollator": "pretrain.api.collator",
    "run": "pretrain.api.run",
}


def __getattr__(name: str) -> Any:
    """Import an exported name on its first use, since `Masker` needs no torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pretrain' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
