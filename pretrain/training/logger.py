"""Everything that rank 0 writes or shows while a run goes on."""

import time
from contextlib import ExitStack
from typing import Any

from pretrain.config.train import TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.evaluation.validation import Sample
from pretrain.files import atomic_file, atomic_folder, flush, write_json, write_text
from pretrain.metrics import Metrics, append_metrics, read_metrics, rewind_metrics
from pretrain.reports.curves import plot_curves
from pretrain.reports.html import masking_page
from pretrain.reports.masking import MaskingReport
from pretrain.reports.masking_terminal import show_masking_briefly
from pretrain.reports.model_card import model_card
from pretrain.reports.terminal import ProgressBar
from pretrain.runs.folder import RunFolder
from pretrain.runtime.tracking import WandbRun
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.training.checkpoints import best_checkpoint, save_checkpoint
from pretrain.training.metrics import Progress
from pretrain.training.trainer import Trainer

_SECONDS_BETWEEN_PLOTS = 30


class RunLogger:
    def __init__(
        self,
        settings: TrainSettings,
        corpus: Corpus,
        step: int,
        last_step: int | None,
        until: ExitStack,
    ) -> None:
        folder = RunFolder(str(settings.run.dir))
        self._settings, self._folder, self._tokenizer = settings, folder, corpus.tokenizer
        self._corpus_name = corpus.train.name
        self._plotted = time.monotonic()
        rewind_metrics(folder.metrics, step)
        self._wandb = until.enter_context(WandbRun(settings, folder.path, folder.run_id))
        for metrics in read_metrics(folder.metrics):
            self._wandb.log(metrics)
        self.bar = until.enter_context(ProgressBar(step, last_step))

    def open_with(self, reports: list[MaskingReport], step: int) -> None:
        token_decoder = TokenDecoder(self._tokenizer)
        show_masking_briefly(reports, token_decoder)
        page = masking_page(reports, token_decoder, self._corpus_name)
        write_text(self._folder.masks, page)
        self._wandb.log_page(step, "masking", page)

    def log(self, metrics: Metrics) -> None:
        append_metrics(self._folder.metrics, metrics)
        self._wandb.log(metrics)
        self.bar.report(metrics)

    def save(self, trainer: Trainer, progress: Progress, score: Metrics | None) -> None:
        loss = score.get("objective_loss", score["loss"]) if score else None
        keep = self._settings.train.keep_checkpoints
        flush(self._folder.metrics)
        save_checkpoint(self._folder.checkpoints, trainer, self._tokenizer, progress, loss, keep)
        if time.monotonic() - self._plotted > _SECONDS_BETWEEN_PLOTS:
            self._plot()

    def _plot(self) -> None:
        with atomic_file(self._folder.curves) as partial:
            plot_curves(list(read_metrics(self._folder.metrics)), partial)
        self._plotted = time.monotonic()

    def conclude(self, trainer: Trainer, summary: dict[str, Any], samples: list[Sample]) -> None:
        with atomic_folder(self._folder.model) as partial:
            trainer.model.save(partial, self._tokenizer)
            trainer.model.extra_weights.write_files(partial)
            card = model_card(self._settings, trainer.model.hf_model, self._tokenizer, summary)
            (partial / "README.md").write_text(card, encoding="utf-8")
        rows = [list(sample) for sample in samples]
        self._wandb.log_table(summary["steps"], "eval/samples", ["text", "answer", "guesses"], rows)
        self._wandb.conclude(summary)
        self._plot()
        best = best_checkpoint(self._folder.checkpoints)
        write_json(self._folder.summary, summary | {"best_checkpoint": best and best.name})
        self.bar.close()
