"""Making the model that a run starts from."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import BertConfig, BertForMaskedLM

from pretrain.errors import require
from pretrain.model.initialisation import initialise_locally
from pretrain.model.saved import load_config, load_model
from pretrain.seeding import key
from pretrain.settings import ModelSettings


def build_model(
    settings: ModelSettings,
    tokenizer: Any,
    row_length: int,
    log_prior: NDArray[np.float64],
    seed: int,
) -> BertForMaskedLM:
    torch.manual_seed(key(seed, "weights"))
    dropout: dict[str, Any] = {
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
    }
    if settings.from_pretrained is not None:
        _check_fit(settings.from_pretrained, len(tokenizer), row_length)
        loaded: BertForMaskedLM = load_model(settings.from_pretrained, **dropout)
        return loaded
    model = BertForMaskedLM(
        BertConfig(
            vocab_size=len(tokenizer),
            pad_token_id=tokenizer.pad_token_id,
            max_position_embeddings=row_length,
            num_hidden_layers=settings.layers,
            hidden_size=settings.width,
            intermediate_size=4 * settings.width,
            num_attention_heads=settings.heads,
            **dropout,
        )
    )
    if settings.initialisation == "local":
        initialise_locally(model, log_prior)
    return model


def _check_fit(name: str, vocab_size: int, row_length: int) -> None:
    config = load_config(name)
    require(
        config.model_type == "bert",
        f"{name} is a {config.model_type} model, and train continues BERT models only.",
    )
    require(
        row_length <= config.max_position_embeddings,
        f"data.max_length is {row_length}, but {name} has {config.max_position_embeddings} "
        f"positions. Set data.max_length={config.max_position_embeddings} or less.",
    )
    require(
        vocab_size <= config.vocab_size,
        f"The tokenizer of {name} has {vocab_size} tokens, but the model has "
        f"{config.vocab_size} embeddings. Save the model with the tokenizer it was trained with.",
    )
