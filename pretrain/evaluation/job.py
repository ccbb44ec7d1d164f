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
    "validation_share",
    "holdout",
    "max_documents",
    "deduplicate",
    "documents",
    "text_field",
    "pair_field",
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
        doubt = _doubt_of_holding_out(self._name, corpus, settings.data)
        if doubt:
            logger.warning("%s, %s", doubt, _MAYBE_SEEN)
        is_held_out = doubt == ""
        text = corpus.validation.name
        if corpus.fingerprints[VALIDATION_TEXT] is None:
            text = f"a {'held-out ' * is_held_out}part of {corpus.train.name}"
        summary = {
            "model": self._name,
            "text": text,
            "held_out": is_held_out,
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
    run = run_of_model(name)  # whose text must be read as it was, to give the same held-out part
    config, tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase, bool(run))
    if not length_is_typed:
        data = replace(data, max_length=min(data.max_length, longest_row(config)))
    check_length("data.max_length", data.max_length, name, config)
    settings = replace(settings, data=data)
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
    return settings, corpus


def _doubt_of_holding_out(model: str, corpus: Corpus, data: DataSettings) -> str | None:
    """Return why the model's run may have trained on the scored text.

    The reason is empty if the run is known to have held it out, and None if nothing is known.
    """
    stored = run.stored() if (run := run_of_model(model)) else None
    if stored is None:
        return None
    then, now = stored.fingerprints, corpus.fingerprints
    if now[VALIDATION_TEXT] == then[TRAINING_TEXT]:
        return "data.validation is this run's training text"
    if TRAINING_TEXT not in now:
        return None
    if changed := [text for text in (TRAINING_TEXT, VALIDATION_TEXT) if then[text] != now[text]]:
        if all(stored.settings[f"data.{n}"] == getattr(data, n) for n in ("train", "validation")):
            return f"Since this run, {changed[0]} has changed"
        if changed[0] == TRAINING_TEXT or data.validation:
            return None
        return f"This run had data.validation={stored.settings['data.validation']}"
    for name in _CHOOSING_THE_HELD_OUT:
        if (had := stored.settings.get(f"data.{name}", getattr(data, name))) != getattr(data, name):
            return f"This run had data.{name}={had}"
    if then[TOKENS] != now[TOKENS]:
        return "The text now gives other tokens than in this run"
    return (
        f"{corpus.overlap:,} validation documents are in the training text"
        if corpus.overlap
        else ""
    )
