"""An `evaluate` job: a saved model, scored under the suite."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
import yaml
from accelerate import Accelerator

from pretrain.command_settings import EvaluateSettings
from pretrain.data.cache import model_identity
from pretrain.data.corpus import Corpus, prepare_corpus, scored_alone
from pretrain.errors import UserError
from pretrain.files import write_json
from pretrain.model.families import check_length, check_vocabulary, longest_row
from pretrain.model.saved import load_config, load_model, load_tokenizer, model_folder
from pretrain.settings import DataSettings, result_settings
from pretrain.training.devices import from_main_process
from pretrain.training.result_folder import ResultFolder
from pretrain.training.run_folder import RunFolder
from pretrain.training.suite import SUITE, Suite

logger = logging.getLogger(__name__)


class Assessment:
    def __init__(self, settings: EvaluateSettings, corpus: Corpus | None = None) -> None:
        """Without a corpus, that of the settings is prepared."""
        if settings.model.from_pretrained is None:
            raise UserError(
                "evaluate needs a model: "
                "pretrain evaluate model.from_pretrained=DIR data.validation=FILE"
            )
        self._settings, self._name = settings, settings.model.from_pretrained
        self._corpus = corpus or _corpus_for(self._name, settings.data)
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


def _corpus_for(name: str, data: DataSettings) -> Corpus:
    tokenizer, config = load_tokenizer(name), load_config(name)
    check_vocabulary(len(tokenizer), name, config)
    typed = result_settings(data)
    if data.train is None and data.validation is None and (own := _data_of_run(name)):
        data = replace(
            own, **typed, max_unknown_share=max(own.max_unknown_share, data.max_unknown_share)
        )
    elif "max_length" not in typed:
        data = replace(data, max_length=min(data.max_length, longest_row(config)))
    check_length("data.max_length", data.max_length, name, config)
    if data.train is None and data.validation is not None and _data_of_run(name) != data:
        return scored_alone(data, tokenizer)
    return prepare_corpus(data, tokenizer)


def _data_of_run(name: str) -> DataSettings | None:
    """The text of the run that this is the folder, the model or a checkpoint of."""
    path = model_folder(name).absolute()
    for folder in map(RunFolder, (path.parent, path.parent.parent) if path.is_dir() else ()):
        ours = path == folder.model or path.parent == folder.checkpoints
        if ours and folder.record.exists() and folder.config.exists():
            return DataSettings(**yaml.safe_load(folder.config.read_text("utf-8"))["data"])
    return None
