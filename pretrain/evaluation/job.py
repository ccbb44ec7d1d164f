"""An `evaluate` job: a saved model under the suite, on a named text or that of its own run."""

import logging
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
import yaml
from accelerate import Accelerator

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import EvaluateSettings
from pretrain.config.train import DataSettings, result_settings
from pretrain.corpus.splits import Corpus, prepare_corpus, scored_alone
from pretrain.errors import UserError
from pretrain.evaluation.suite import SUITE, Suite
from pretrain.files import read_json, write_json
from pretrain.model.architectures import check_length, longest_row
from pretrain.model.hf_io import load_model
from pretrain.model.saved_files import model_folder
from pretrain.model.version import ModelVersion
from pretrain.runs.folder import ResultFolder, RunFolder, model_entries
from pretrain.runtime.distributed import from_main_process
from pretrain.tokenization.saved import config_and_tokenizer

_CHOOSING_THE_HELD_OUT = (
    "validation",
    "validation_share",
    "max_documents",
    "deduplicate",
    "documents",
    "text_field",
    "strip_html",
)
_MAYBE_SEEN = (
    "so what is scored may have been trained on. Name a held-out text with data.validation."
)

logger = logging.getLogger(__name__)


class EvaluationJob:
    def __init__(self, settings: EvaluateSettings, corpus: Corpus) -> None:
        self._settings, self._name = settings, str(settings.model.from_pretrained)
        self._corpus = corpus
        self._suite = Suite(self._corpus, settings.train.eval_rows, settings.seed)
        self.folder = ResultFolder(str(settings.run.dir), "evaluate")
        self.identity = result_settings(settings) | self._corpus.fingerprints
        self._model = ModelVersion(self._name)
        self.identity |= model_entries(self._model)

    def run(self, accelerator: Accelerator, until: ExitStack, again: bool) -> dict[str, Any]:
        """Every rank must call this. Unless `again`, a finished job's summary is only read."""
        summary = from_main_process(accelerator, lambda: self.folder.claim(self.identity, until))
        if summary and not again:
            return summary
        summary = self._summary(accelerator)
        if accelerator.is_main_process:
            if self._settings.write_masks:
                self._suite.write(self.folder.masks)
            write_json(self.folder.summary, summary)
        return summary

    def _summary(self, accelerator: Accelerator) -> dict[str, Any]:
        settings, suite, corpus = self._settings, self._suite, self._corpus
        with unchanged(self._model.files):
            model = load_model(self._name).to(accelerator.device).eval()
        torch.set_float32_matmul_precision("highest")  # or the batch size would show in the score
        size = settings.train.micro_batch_size
        if settings.train.batch_size:
            size = min(size, -(-settings.train.batch_size // accelerator.num_processes))
        logger.info("Scoring %s on %s rows", self._name, f"{suite.row_count:,}")
        masks = {name: suite.score(name, model, accelerator, size) for name in SUITE}
        held_out = corpus.fingerprints["the validation text"] is None
        summary = {
            "model": self._name,
            "text": f"a held-out part of {corpus.train.name}"
            if held_out
            else corpus.validation.name,
            "frequencies_from": corpus.train.name,
            "rows": suite.row_count,
            "row_length": corpus.validation.row_length,
            "world_size": accelerator.num_processes,
            "fills_blanks": getattr(model.config, "pretraining", {}).get("fills_blanks", True),
            "eval_loss": masks["token"]["loss"],
            "eval_accuracy": masks["token"]["top1"],
            "unigram_loss": masks["token"]["unigram_loss"],
            "masks": masks,
        }
        if settings.pseudo_perplexity:
            summary |= suite.pseudo_perplexity(model, accelerator, size, settings.pseudo_rows)
        return summary


def corpus_to_score(name: str, settings: EvaluateSettings, typed: Collection[str]) -> Corpus:
    """`typed` has the keys on the command line, since a default can be asked for too."""
    data = settings.data
    config, tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
    chosen = result_settings(data) | {k: v for k, v in vars(data).items() if f"data.{k}" in typed}
    run = _run_of(name) if data.validation is None else None
    stored = yaml.safe_load(run.config.read_text("utf-8"))["data"] if run else {}
    on_own_text = data.train is None
    if run and on_own_text:
        data = DataSettings(**stored | chosen | {"mine_from": None})  # nothing is mined here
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
            if (had := stored.get(key, False)) != getattr(data, key):
                logger.warning("This run had data.%s=%s, %s", key, had, _MAYBE_SEEN)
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
