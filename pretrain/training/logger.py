"""Everything that rank 0 writes or shows while a run goes on."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from pretrain.config.train import TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.evaluation.validation import Sample
from pretrain.files import atomic_file, flush, write_json, write_text
from pretrain.metrics import Metrics, append_metrics, read_metrics, rewind_metrics
from pretrain.objectives.model import MaskedLM
from pretrain.ownership import MODEL_CARD, ModelFolder
from pretrain.reports.curves import plot_curves
from pretrain.reports.html import masking_page
from pretrain.reports.masking import MaskingReport
from pretrain.reports.masking_terminal import show_masking_briefly
from pretrain.reports.model_card import model_card
from pretrain.reports.terminal import ProgressBar
from pretrain.runs.folder import JobFolder
from pretrain.runtime.tracking import WandbRun
from pretrain.settings import as_it_runs
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.training.checkpoints import Progress, best_checkpoint, save_checkpoint
from pretrain.training.new_words import write_new_words
from pretrain.training.trainer import Trainer

_SECONDS_BETWEEN_PLOTS = 30


class StepLogger:
    """The writer of a job's metrics, checkpoints and progress bar."""

    def __init__(
        self,
        folder: JobFolder,
        wandb: WandbRun | None,
        save_model: Callable[[Path], None],
        step: int,
        until: ExitStack,
    ) -> None:
        self._folder, self._wandb, self._save_model = folder, wandb, save_model
        rewind_metrics(folder.metrics, step)
        if wandb:
            for metrics in read_metrics(folder.metrics):
                wandb.log(metrics)
        self.bar = until.enter_context(ProgressBar(step, None))

    def log(self, metrics: Metrics) -> None:
        append_metrics(self._folder.metrics, metrics)
        if self._wandb:
            self._wandb.log(metrics)
        self.bar.report(metrics)

    def save(self, trainer: Trainer, progress: Progress, score: Metrics | None) -> None:
        loss = score.get("objective_loss", score.get("loss")) if score else None
        flush(self._folder.metrics)
        save_checkpoint(self._folder.checkpoints, trainer, self._save_model, progress, loss)


class PretrainingLogger(StepLogger):
    """A logger that also writes the page of masks, the curves and the exported model."""

    _wandb: WandbRun

    def __init__(
        self,
        settings: TrainSettings,
        model: MaskedLM,
        corpus: Corpus,
        run_id: str,
        step: int,
        until: ExitStack,
    ) -> None:
        folder, self._tokenizer = JobFolder(settings.run.dir, "train"), corpus.tokenizer
        self._settings, self._corpus_name = settings, corpus.train.name
        self._plotted = time.monotonic()
        config = yaml.safe_dump(as_it_runs(settings), sort_keys=False, allow_unicode=True)
        write_text(folder.path / "config.yaml", config)
        if settings.tokenizer.words_to_mine:
            write_new_words(folder.path / "new_words.txt", corpus.tokenizer, settings)
        wandb = until.enter_context(WandbRun(settings, folder.path, run_id))
        super().__init__(folder, wandb, partial(model.save, tokenizer=self._tokenizer), step, until)

    def open_with(self, reports: list[MaskingReport], step: int) -> None:
        token_decoder = TokenDecoder(self._tokenizer)
        show_masking_briefly(reports, token_decoder)
        page = masking_page(reports, token_decoder, self._corpus_name)
        write_text(self._folder.path / "masking.html", page)
        self._wandb.log_page(step, "masking", page)

    def save(self, trainer: Trainer, progress: Progress, score: Metrics | None) -> None:
        super().save(trainer, progress, score)
        if time.monotonic() - self._plotted > _SECONDS_BETWEEN_PLOTS:
            self._plot()

    def _plot(self) -> None:
        with atomic_file(self._folder.path / "curves.png") as path:
            plot_curves(list(read_metrics(self._folder.metrics)), path)
        self._plotted = time.monotonic()

    def conclude(self, trainer: Trainer, summary: dict[str, Any], samples: list[Sample]) -> None:
        with ModelFolder(self._folder.model, self._settings.overwrite).export() as exported:
            trainer.model.save(exported, self._tokenizer)
            trainer.model.extra_weights.write_files(exported)
            card = model_card(self._settings, trainer.model.hf_model, self._tokenizer, summary)
            (exported / MODEL_CARD).write_text(card, encoding="utf-8")
        if self._settings.wandb.samples:
            columns, rows = ["text", "answer", "guesses"], list(map(list, samples))
            self._wandb.log_table(summary["steps"], "eval/samples", columns, rows)
        self._wandb.conclude(summary)
        self._plot()
        best = best_checkpoint(self._folder.checkpoints)
        write_json(self._folder.summary, summary | {"best_checkpoint": best and best.name})
        self.bar.close()
