"""Masked-language-model pretraining: the command line, `Masker` and `MaskingCollator`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pretrain.api.collator import MaskingCollator
    from pretrain.api.masker import Masker

__all__ = ["Masker", "MaskingCollator"]

_HOMES = {"Masker": "pretrain.api.masker", "MaskingCollator": "pretrain.api.collator"}


def __getattr__(name: str) -> Any:
    """On first use, since only the collator needs torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pretrain' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
