"""An `evaluate` job: a saved model under the suite, on a named text or that of its own run."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from accelerate import Accelerator

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import EvaluateSettings
from pretrain.config.data import DataSettings
from pretrain.corpus.splits import Corpus, prepare_corpus, scored_alone
from pretrain.errors import UserError
from pretrain.evaluation.suite import SUITE, Suite
from pretrain.files import read_json, write_json
from pretrain.model.architectures import check_length, longest_row
from pretrain.model.hf_io import load_model
from pretrain.model.version import ModelVersion
from pretrain.runs.folder import JobFolder, run_of_model
from pretrain.runs.record import TOKENS, TRAINING_TEXT, VALIDATION_TEXT, Record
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
        self.folder, self._model = JobFolder(settings.run.dir, "evaluate"), ModelVersion(self._name)
        fingerprints = corpus.fingerprints | self._model.fingerprints
        self.record = Record.of("evaluate", settings, fingerprints)

    def run(self, accelerator: Accelerator, until: ExitStack, again: bool) -> dict[str, Any]:
        """Score the model on every rank. Unless `again`, a finished job's summary is only read."""
        from_main_process(accelerator, lambda: self.folder.claim(self.record, until))
        if not again and self.folder.summary.exists():
            return dict(read_json(self.folder.summary))
        summary = self._summary(accelerator)
        if accelerator.is_main_process:
            if self._settings.write_masks:
                self._suite.write(self.folder.path / "masks.jsonl")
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
        held_out = corpus.fingerprints[VALIDATION_TEXT] is None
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


def text_to_score(
    settings: EvaluateSettings, length_is_typed: bool
) -> tuple[EvaluateSettings, Corpus]:
    """Prepare the text, and return it with the settings under which it was read."""
    name, data = str(settings.model.from_pretrained), settings.data
    config, tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
    if not length_is_typed:
        data = replace(data, max_length=min(data.max_length, longest_row(config)))
    check_length("data.max_length", data.max_length, name, config)
    settings = replace(settings, data=data)
    run = run_of_model(name)
    stored = run.stored() if run else None
    is_its_own = stored and all(
        stored.settings[f"data.{split}"] == getattr(data, split)
        for split in ("train", "validation")
    )
    if data.train is None and data.validation is not None and not is_its_own:
        return settings, scored_alone(data, tokenizer)
    try:
        corpus = prepare_corpus(data, tokenizer)
    except UserError as error:
        if not is_its_own:
            raise
        raise UserError(
            f"The text of the run of {name} cannot be read. Name one with data.validation.\n{error}"
        ) from None
    if stored and (is_its_own or data.validation is None):
        _warn_if_trained_on(stored, corpus, data, bool(is_its_own))
    return settings, corpus


def _warn_if_trained_on(run: Record, corpus: Corpus, data: DataSettings, is_its_own: bool) -> None:
    then, now = run.fingerprints, corpus.fingerprints
    if is_its_own:
        for text in (TRAINING_TEXT, VALIDATION_TEXT):
            if then[text] != now[text]:
                logger.warning("Since this run, %s has changed, %s", text, _MAYBE_SEEN)
    elif then[TRAINING_TEXT] != now[TRAINING_TEXT]:
        return
    for name in _CHOOSING_THE_HELD_OUT:
        if (had := run.settings.get(f"data.{name}", getattr(data, name))) != getattr(data, name):
            logger.warning("This run had data.%s=%s, %s", name, had, _MAYBE_SEEN)
    if then[TRAINING_TEXT] == now[TRAINING_TEXT] and then[TOKENS] != now[TOKENS]:
        logger.warning("The text now gives other tokens than in this run, %s", _MAYBE_SEEN)
