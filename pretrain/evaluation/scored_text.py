"""The text that `evaluate` scores a model on: the one named, or else that of the model's run."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import yaml

from pretrain.corpus.splits import Corpus, prepare_corpus, scored_alone
from pretrain.errors import UserError
from pretrain.files import read_json
from pretrain.model.architectures import check_length, check_vocabulary, longest_row
from pretrain.model.hf_io import load_config, load_tokenizer, model_folder
from pretrain.runtime.folders import RunFolder
from pretrain.settings.train import DataSettings, result_settings

_CHOOSING_THE_HELD_OUT = (
    "validation",
    "validation_share",
    "max_documents",
    "deduplicate",
    "documents",
    "text_field",
)
_MAYBE_SEEN = (
    "so what is scored may have been trained on. Name a held-out text with data.validation."
)

logger = logging.getLogger(__name__)


def corpus_to_score(name: str, data: DataSettings, typed: Collection[str]) -> Corpus:
    """`typed` has the keys on the command line, since a default can be asked for too."""
    tokenizer, config = load_tokenizer(name), load_config(name)
    check_vocabulary(len(tokenizer), name, config)
    chosen = result_settings(data) | {k: v for k, v in vars(data).items() if f"data.{k}" in typed}
    run = _run_of(name) if data.validation is None else None
    stored = yaml.safe_load(run.config.read_text("utf-8"))["data"] if run else {}
    on_own_text = data.train is None
    if run and on_own_text:
        data = DataSettings(**stored | chosen)
    elif "max_length" not in chosen:
        data = replace(data, max_length=min(data.max_length, longest_row(config)))
    check_length("data.max_length", data.max_length, name, config)
    if run is None:
        is_alone = data.train is None and data.validation is not None
        return (scored_alone if is_alone else prepare_corpus)(data, tokenizer)
    corpus = (
        _corpus_of_run(run, data, tokenizer) if on_own_text else prepare_corpus(data, tokenizer)
    )
    then = read_json(run.record)["fingerprints"]
    if on_own_text or then["the training text"] == corpus.fingerprints["the training text"]:
        for key in _CHOOSING_THE_HELD_OUT:
            if stored[key] != getattr(data, key):
                logger.warning("This run had data.%s=%s, %s", key, stored[key], _MAYBE_SEEN)
    return corpus


def _corpus_of_run(run: RunFolder, data: DataSettings, tokenizer: Any) -> Corpus:
    try:
        corpus = prepare_corpus(data, tokenizer)
    except UserError as error:
        raise UserError(
            f"The text of the run in {run.path} cannot be read. Name one with data.validation.\n"
            f"{error}"
        ) from None
    then = read_json(run.record)["fingerprints"]
    for text in ("the training text", "the validation text"):
        if then[text] != corpus.fingerprints[text]:
            logger.warning("Since this run, %s has changed, %s", text, _MAYBE_SEEN)
    return corpus


def _run_of(name: str) -> RunFolder | None:
    """The run that this is the folder, the model or a checkpoint of."""
    path = model_folder(name).absolute()
    for folder in map(RunFolder, (path.parent, path.parent.parent) if path.is_dir() else ()):
        ours = path == folder.model or path.parent == folder.checkpoints
        if ours and folder.record.exists() and folder.config.exists():
            return folder
    return None
