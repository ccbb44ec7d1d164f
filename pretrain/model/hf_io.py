"""Loading a model in Hugging Face's format, from a folder or the Hub, for every command."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from huggingface_hub.errors import GatedRepoError
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
)
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from pretrain.errors import UserError, require
from pretrain.files import read_json
from pretrain.model.saved_files import find_file, model_folder, source_of, weight_names

HEADS_FILE = "heads.safetensors"
_MASKED_LM = AutoModelForMaskedLM, "a masked language model"
# Their weights differ in the prefix alone, and published configs name one for the other.
_MIXED_UP = ("bert", "roberta")

_DEBERTAS = ("deberta", "deberta-v2")
_SAVED = "Give a folder written by save_pretrained, or a Hub id (which needs a network)."
_HAS_CODE = "It has code of its own. If you trust that code, set model.trust_remote_code=true."

_trusts_remote_code = ContextVar("trusts_remote_code", default=False)

logger = logging.getLogger(__name__)


class Loaded(NamedTuple):
    model: Any
    missing: list[str]  # the weights that are new, since the files lack them in that shape
    unused: list[str]  # those in the files that the model has no place for


@contextmanager
def remote_code(trusted: bool) -> Iterator[None]:
    """Let a model's own code run inside this context if it is `trusted`, and nowhere else."""
    token = _trusts_remote_code.set(trusted)
    try:
        yield
    finally:
        _trusts_remote_code.reset(token)


def runs_remote_code(config: Any) -> bool:
    # The config is asked first, since torch.compile cannot trace the variable.
    return bool(getattr(config, "auto_map", None)) and _trusts_remote_code.get()


def load_config(name: str) -> Any:
    """Load a model's config. If it names no family or the wrong one, the weights decide."""
    _check_name(name, "a model")
    if (folder := model_folder(name)).is_dir():
        is_adapter = (folder / "adapter_config.json").exists()
        require(
            (folder / "config.json").exists(),
            f"Cannot load a model from {name}: it has no config.json. "
            + ("Merge this adapter into its base model." if is_adapter else _SAVED),
        )
    try:
        stated = read_json(path) if (path := find_file(name, "config.json")) else {}
    except ValueError as error:
        raise UserError(f"{path} is not JSON: {error}") from None
    family = stated.get("model_type")
    if stated and "auto_map" not in stated and family in (None, *_MIXED_UP):
        actual = _family_of_weights(name, stated)
        require(
            family or actual,
            f"The config.json of {name} has no model_type, and its weights do not show one. Add "
            'it, as in "model_type": "bert".',
        )
        if actual and actual != family and (family is None or actual in _MIXED_UP):
            ids = ("pad_token_id", "bos_token_id", "eos_token_id") if family else ()
            dropped = ("model_type", *ids)  # which are the other family's too
            return CONFIG_MAPPING[actual](**{k: v for k, v in stated.items() if k not in dropped})
    config = load_from(AutoConfig, "a model", name)
    if config.model_type in _DEBERTAS and "legacy" not in stated:
        # Published ones have their head in a layout that transformers loads only when told to.
        config.legacy = not any(key.startswith("lm_predictions.") for key in weight_names(name))
    return config


def _family_of_weights(name: str, stated: dict[str, Any]) -> str | None:
    names = weight_names(name)
    prefixes = Counter(key.partition(".")[0] for key in names).most_common(1)
    by_prefix = next((prefix for prefix, _ in prefixes if prefix in CONFIG_MAPPING), None)
    if "model_type" in stated:
        return by_prefix
    # Families share a prefix, as DeBERTa's two do, so a class's name says more.
    classes = [
        re.sub("(For[A-Z].*|Model)$", "Model", each) for each in stated.get("architectures") or ()
    ]
    by_class = next(
        (family for family, base in MODEL_MAPPING_NAMES.items() if base in classes), None
    )
    if by_class and not (by_class in _MIXED_UP and by_prefix):
        return str(by_class)
    is_bare_bert = "encoder.layer.0.attention.self.query.weight" in names
    return by_prefix or ("bert" if is_bare_bert and find_file(name, "vocab.txt") else None)


def classifier_classes(config: Any) -> list[str]:
    """Return the classes in which its head was trained, even if it was pretrained since."""
    classes = getattr(config, "carried_head", None) or config.architectures or ()
    return [each for each in classes if each.endswith("Classification")]


def check_masked_lm(name: str, config: Any) -> None:
    require(
        type(config) in MODEL_FOR_MASKED_LM_MAPPING or runs_remote_code(config),
        f"{name} is a {config.model_type} model, which transformers has no masked language model "
        "for. Give an encoder, such as a BERT.",
    )


def load_masked_lm(name: str, to_train: bool = False, **changes: Any) -> Loaded:
    """Load a masked language model, with the `changes` made to its config."""
    check_masked_lm(name, config := load_config(name))
    config.update(changes)
    loaded = load_with_head(*_MASKED_LM, name, config=config)
    if loaded.missing:
        lack = f"{name} has no trained masked-LM head"
        require(
            to_train, f"{lack}, so its predictions would be random. Give a masked language model."
        )
        logger.warning("%s, so a new one is made.", lack)
    return loaded


def load_model(name: str) -> Any:
    return load_masked_lm(name).model


def predicts_masks(name: str) -> bool:
    """Whether it has a head for `[MASK]`, and was taught to use it."""
    model, missing, _ = load_with_head(*_MASKED_LM, name)
    return not missing and getattr(model.config, "pretraining", {}).get("fills_blanks", True)


def load_as(loader: Any, what: str, name: str, **options: Any) -> Loaded:
    """Load a model in float32 with one of transformers' classes."""
    options = {"config": options.get("config") or load_config(name)} | options
    options["use_kernels"] = False  # or on a GPU, transformers would fetch code from the Hub
    model, report = load_from(
        loader, what, name, dtype=torch.float32, output_loading_info=True, **options
    )
    missing = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    return Loaded(model, sorted(missing), sorted(report["unexpected_keys"]))


def load_with_head(loader: Any, what: str, name: str, **options: Any) -> Loaded:
    """Load a model whose head may be new, and refuse it if its encoder is incomplete."""
    model, missing, unused = loaded = load_as(loader, what, name, **options)
    for weight in missing:
        if "pooler" not in weight and weight.startswith(f"{model.base_model_prefix}."):
            cause = f"{name} lacks some of its encoder's weights, such as {weight}."
            if getattr(model.config, "auto_map", None) and not _trusts_remote_code.get():
                raise UserError(f"{cause} {_HAS_CODE}")
            if unused:
                family = model.config.model_type
                cause += f" It has others, such as {unused[0]}, so it may not be a {family}."
            raise UserError(cause)
    return loaded


def add_pooler(hf_model: Any, name: str | None = None) -> Any:
    """Give a masked language model the pooler that its classifiers have, and transformers leaves
    out of it: that of the model `name`, if it has one. It stays frozen until a loss asks for it.
    """
    base = hf_model.base_model
    if base.pooler is None:
        from transformers.models.bert.modeling_bert import BertPooler

        base.pooler = BertPooler(hf_model.config).requires_grad_(False)
    if name is not None:
        encoder, missing, _ = load_as(AutoModel, "a model", name)
        if not any("pooler" in weight for weight in missing):
            base.pooler.load_state_dict(encoder.pooler.state_dict())
    return base.pooler


def _check_name(name: str, what: str) -> None:
    path = model_folder(name)
    require(not path.is_file(), f"{name} is a file. To load {what}, name the folder it is in.")
    require(
        path.is_dir()
        or (source_of(name)[0].count("/") <= 1 and not name.startswith((".", "/", "~"))),
        f"Cannot load {what} from {name}: there is no such folder.",
    )


def load_from(loader: Any, what: str, name: str, **options: Any) -> Any:
    _check_name(name, what)
    source, revision = source_of(name)
    options |= {"revision": revision} if revision else {}
    # Or a model with only a .bin file has transformers ask the Hub to convert it, in a thread.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        return loader.from_pretrained(
            source, trust_remote_code=_trusts_remote_code.get(), **options
        )
    except Exception as error:  # each file format fails with an exception class of its own
        reason = str(error).strip().partition("\n")[0]
        if isinstance(error.__cause__, GatedRepoError):
            raise UserError(
                f"{name} is gated. Ask for access at https://huggingface.co/{source}, and then "
                "log in with `hf auth login` or HF_TOKEN."
            ) from error
        if "trust_remote_code" in str(error):
            raise UserError(f"Cannot load {what} from {name}. {_HAS_CODE}") from error
        raise UserError(f"Cannot load {what} from {name}: {reason}\n{_SAVED}") from error
