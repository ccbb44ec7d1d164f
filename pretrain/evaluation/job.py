"""An `evaluate` job: a saved model, scored under the suite."""

import logging
from contextlib import ExitStack
from typing import Any

import torch
from accelerate import Accelerator

from pretrain.corpus.cache import model_identity
from pretrain.corpus.splits import Corpus
from pretrain.evaluation.suite import SUITE, Suite
from pretrain.files import write_json
from pretrain.model.hf_io import load_model
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.folders import ResultFolder
from pretrain.settings.commands import EvaluateSettings
from pretrain.settings.train import result_settings

logger = logging.getLogger(__name__)


class EvaluationJob:
    def __init__(self, settings: EvaluateSettings, corpus: Corpus) -> None:
        self._settings, self._name = settings, str(settings.model.from_pretrained)
        self._corpus = corpus
        self._suite = Suite(self._corpus, settings.train.eval_rows, settings.seed)
        self.folder = ResultFolder(str(settings.run.dir), "evaluate")
        self.identity = result_settings(settings) | self._corpus.fingerprints
        self.identity["model.from_pretrained"] = model_identity(self._name)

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
