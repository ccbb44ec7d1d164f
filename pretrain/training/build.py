"""Making the model that a run starts from."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers import AutoConfig, AutoModelForMaskedLM

from pretrain.model.architectures import ARCHITECTURES, check_objective
from pretrain.model.hf_io import (
    load_config,
    load_model,
    load_tokenizer,
    load_with_pair_head,
    model_folder,
)
from pretrain.model.initialisation import initialise_locally
from pretrain.objectives.base import OBJECTIVES
from pretrain.objectives.heads import load_heads, new_heads
from pretrain.objectives.model import MaskedLM
from pretrain.seeding import key
from pretrain.settings.train import ModelSettings, TrainSettings
from pretrain.training.new_words import embed_new_words


def starting_model(
    settings: TrainSettings, tokenizer: Any, log_prior: NDArray[np.float64]
) -> MaskedLM:
    objective, name = OBJECTIVES[settings.objective.name], settings.model.from_pretrained
    length = settings.data.max_length
    if name is None:
        check_objective(settings.model.architecture, objective.name)
        stock = new_model(settings.model, tokenizer, length, log_prior, settings.seed)
    else:
        stock = _trained_model(name, settings, tokenizer)
    if objective.segments > 1:
        _add_segments(stock, objective.segments)
    stock.config.pretraining = {
        "objective": objective.name,
        "row_length": length,
        "fills_blanks": objective.fills_blanks and settings.masking.mask_share > 0,
    }
    torch.manual_seed(key(settings.seed, "heads"))
    heads = new_heads(stock, objective.heads)
    if name is not None:
        if "pair" in heads and stock.config.model_type == "bert":
            _take_published_pair_head(name, heads["pair"])
        load_heads(model_folder(name), heads)
    return MaskedLM(stock, heads)


def new_model(
    settings: ModelSettings,
    tokenizer: Any,
    row_length: int,
    log_prior: NDArray[np.float64],
    seed: int,
) -> Any:
    shape: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "num_hidden_layers": settings.layers,
        "hidden_size": settings.width,
        "intermediate_size": 4 * settings.width,
        "num_attention_heads": settings.heads,
        "max_position_embeddings": row_length,
        **dict.fromkeys(ARCHITECTURES[settings.architecture].dropouts, settings.dropout),
    }
    if settings.architecture == "modernbert":
        # Its feed-forward layer is gated, so two thirds of the width give as many parameters.
        shape["intermediate_size"] = 16 * math.ceil(settings.width / 6)
        shape |= dict.fromkeys(["bos_token_id", "cls_token_id"], tokenizer.cls_token_id)
        shape |= dict.fromkeys(["eos_token_id", "sep_token_id"], tokenizer.sep_token_id)
    torch.manual_seed(key(seed, "weights"))
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(settings.architecture, **shape))
    if settings.initialisation == "local":
        model.get_output_embeddings().bias.data.copy_(torch.from_numpy(log_prior))
        if settings.architecture == "bert":
            initialise_locally(model)
    return model


def _trained_model(name: str, settings: TrainSettings, tokenizer: Any) -> Any:
    torch.manual_seed(key(settings.seed, "weights"))  # for a head that the checkpoint lacks
    dropouts = ARCHITECTURES[load_config(name).model_type].dropouts
    stock = load_model(name, to_train=True, **dict.fromkeys(dropouts, settings.model.dropout))
    if settings.tokenizer.new_words:
        embed_new_words(stock, load_tokenizer(name), tokenizer)
    return stock


def _take_published_pair_head(name: str, head: Any) -> None:
    """Google's BERT checkpoints, and many made from them, carry their next-sentence head."""
    published, report = load_with_pair_head(name)
    if not any("pooler" in each or "seq_relationship" in each for each in report["missing_keys"]):
        head.pooler, head.classifier = published.bert.pooler.dense, published.cls.seq_relationship


def _add_segments(stock: Any, count: int) -> None:
    """A new segment starts as a copy of an old one."""
    tables = stock.base_model.embeddings
    old = tables.token_type_embeddings.weight.detach()
    if len(old) < count:
        copies = old[torch.arange(count) % len(old)]
        tables.token_type_embeddings = nn.Embedding.from_pretrained(copies, freeze=False)
        stock.config.type_vocab_size = count
