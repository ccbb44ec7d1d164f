"""Models and tokenizers in Hugging Face's format, in a folder or on the Hub."""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from pretrain.errors import UserError, require


def load_tokenizer(name: str) -> Any:
    tokenizer = _load(AutoTokenizer, "a tokenizer", name)
    require(
        hasattr(tokenizer, "backend_tokenizer"),
        f"The tokenizer {name} has no fast version (tokenizer.json). Choose one that has.",
    )
    return tokenizer


def load_config(name: str) -> Any:
    return _load(AutoConfig, "a model", name)


def load_model(name: str, **config: Any) -> Any:
    return _load(
        AutoModelForMaskedLM, "a masked language model", name, dtype=torch.float32, **config
    )


def load_encoder(name: str) -> Any:
    return _load(AutoModel, "a model", name, dtype=torch.float32)


def load_tagger(name: str) -> Any:
    return _load(AutoModelForTokenClassification, "a tagger", name, dtype=torch.float32)


def save_model(folder: Path, model: Any, tokenizer: Any) -> None:
    model.save_pretrained(folder)
    # So that `truncation=True` cuts text to what the model can read.
    limited = copy.copy(tokenizer)
    limited.model_max_length = model.config.max_position_embeddings
    limited.save_pretrained(folder)


def _load(loader: Any, what: str, name: str, **options: Any) -> Any:
    path = Path(name).expanduser()
    if (path / "model").is_dir() and not (path / "config.json").exists():
        path /= "model"  # a run folder stands for its model
    require(not path.is_file(), f"{name} is a file. To load {what}, name the folder it is in.")
    require(
        path.is_dir() or (name.count("/") <= 1 and not name.startswith((".", "/", "~"))),
        f"Cannot load {what} from {name}: there is no such folder.",
    )
    try:
        source = str(path) if path.is_dir() else name
        return loader.from_pretrained(source, trust_remote_code=False, **options)
    except Exception as error:  # each file format fails with an exception class of its own
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load {what} from {name}: {reason}\n"
            "Give a folder written by save_pretrained, or a Hub id (which needs a network)."
        ) from error
