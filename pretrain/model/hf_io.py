"""Models in Hugging Face's format, in a folder or on the Hub."""

import logging
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM

from pretrain.errors import UserError, require

HEADS_FILE = "heads.safetensors"
_MASKED_LM = AutoModelForMaskedLM, "a masked language model"

logger = logging.getLogger(__name__)


def load_config(name: str) -> Any:
    return load_from(AutoConfig, "a model", name)


def load_model(name: str, to_train: bool = False, **config: Any) -> Any:
    model, new_head = load_with_head(*_MASKED_LM, name, **config)
    if new_head:
        lack = f"{name} has no trained masked-LM head"
        require(
            to_train, f"{lack}, so its predictions would be random. Give a masked language model."
        )
        logger.warning("%s, so a new one is made.", lack)
    return model


def predicts_masks(name: str) -> bool:
    """Whether it has a head for `[MASK]`, and was taught to use it."""
    model, new_head = load_with_head(*_MASKED_LM, name)
    return not new_head and getattr(model.config, "pretraining", {}).get("fills_blanks", True)


def load_as(loader: Any, what: str, name: str, **options: Any) -> tuple[Any, list[str]]:
    """The model, in float32, and the names of the weights that it lacked."""
    model, report = load_from(
        loader, what, name, dtype=torch.float32, output_loading_info=True, **options
    )
    return model, sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])


def load_with_head(loader: Any, what: str, name: str, **options: Any) -> tuple[Any, bool]:
    """The model, whose encoder must be whole, and whether any of its head is new."""
    model, missing = load_as(loader, what, name, **options)
    for weight in missing:
        require(
            "pooler" in weight or not weight.startswith(model.base_model_prefix),
            f"{name} lacks some of its encoder's weights, such as {weight}.",
        )
    return model, bool(missing)


def add_pooler(stock: Any, name: str | None = None) -> Any:
    """Give a masked language model the pooler that its classifiers have, and transformers leaves
    out of it: that of the model `name`, if it has one. It stays frozen until a loss asks for it.
    """
    base = stock.base_model
    if base.pooler is None:
        from transformers.models.bert.modeling_bert import BertPooler

        base.pooler = BertPooler(stock.config).requires_grad_(False)
    if name is not None:
        encoder, missing = load_as(AutoModel, "a model", name)
        if not any("pooler" in weight for weight in missing):
            base.pooler.load_state_dict(encoder.pooler.state_dict())
    return base.pooler


def model_folder(name: str) -> Path:
    """A run folder stands for its model."""
    path = Path(name).expanduser()
    is_run = (path / "model").is_dir() and not (path / "config.json").exists()
    return path / "model" if is_run else path


def source_of(name: str) -> str:
    return str(path) if (path := model_folder(name)).is_dir() else name


def load_from(loader: Any, what: str, name: str, **options: Any) -> Any:
    path = model_folder(name)
    require(not path.is_file(), f"{name} is a file. To load {what}, name the folder it is in.")
    require(
        path.is_dir() or (name.count("/") <= 1 and not name.startswith((".", "/", "~"))),
        f"Cannot load {what} from {name}: there is no such folder.",
    )
    try:
        return loader.from_pretrained(source_of(name), trust_remote_code=False, **options)
    except Exception as error:  # each file format fails with an exception class of its own
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load {what} from {name}: {reason}\n"
            "Give a folder written by save_pretrained, or a Hub id (which needs a network)."
        ) from error
