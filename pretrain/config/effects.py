"""Refusing a typed setting that would have no effect."""

from collections.abc import Sequence
from typing import Any

from pretrain.config.compose import Composition
from pretrain.errors import require

# Each of these is accepted beside a model or a tokenizer that has the very value.
_IN_A_CONFIG = {
    "model.layers": "num_hidden_layers",
    "model.width": "hidden_size",
    "model.heads": "num_attention_heads",
    "model.architecture": "model_type",
    "tokenizer.vocab_size": "vocab_size",
}


def refuse_unused(composition: Composition, variants: Sequence[Any]) -> None:
    """Refuse each typed setting that none of the command's variants would use.

    The variants are the settings of the strategies or entries that it lists, or else its own.
    """
    # A recipe serves new and trained models alike, though only a new one is initialised.
    typed = composition.typed_directly | (composition.typed_in_presets - {"model.initialisation"})
    unused = [variant.unused() for variant in variants]
    for key in sorted(typed.intersection(*unused)):
        value = composition.value(key)
        require(
            value is None or _is_so_already(key, value, variants[0]),
            f"{key}={value} would have no effect: {unused[0][key]}. Leave it out.",
        )


def _is_so_already(key: str, value: object, settings: Any) -> bool:
    if key not in _IN_A_CONFIG or not settings.model.from_pretrained:
        return False
    from pretrain.model.hf_io import load_config, remote_code  # only now, since it loads torch

    with remote_code(settings.model.trust_remote_code):
        config = load_config(settings.model.from_pretrained)
    return bool(getattr(config, _IN_A_CONFIG[key], None) == value)
