"""Upgrading what earlier releases stored."""

from typing import Any


def upgraded_moments(moments: dict[str, Any], checkpoint_format: int) -> dict[str, Any]:
    """Return a checkpoint's optimiser state under today's parameter names."""
    if checkpoint_format > 1:
        return moments
    return {name.replace("stock.", "hf_model.", 1): value for name, value in moments.items()}
