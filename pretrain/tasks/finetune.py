"""A `finetune` job from start to end."""

import logging
import random
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import FinetuneSettings
from pretrain.config.train import result_settings
from pretrain.errors import InputChanged, require, required
from pretrain.files import atomic_folder, write_json
from pretrain.metrics import Metrics, append_metrics
from pretrain.model.architectures import check_length, longest_row
from pretrain.model.version import ModelVersion
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.reports.summary import show_task
from pretrain.reports.terminal import ProgressBar
from pretrain.runs.folder import ResultFolder, model_entries
from pretrain.runtime.distributed import from_main_process
from pretrain.runtime.tracking import WandbRun
from pretrain.seeding import key
from pretrain.tasks.model import TaskModel
from pretrain.tasks.probe import probe_predictions
from pretrain.tasks.reading import USAGE, read_task
from pretrain.tasks.tf_idf import tf_idf_scores
from pretrain.tasks.tuning import Tuning
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.lost_text import LostText, LostTextCounter
from pretrain.tokenization.saved import config_and_tokenizer, save_tokenizer

NOTABLE_SHARE = 0.1  # of tokens that are unknown, or of examples that are cut
USUAL_LENGTH = 512
_EXAMPLES_FOR_LOST_TEXT = 2000

logger = logging.getLogger(__name__)


def baseline_scores(name: str, score: Callable[[], Metrics]) -> Metrics:
    """Under names that begin with `name`. A baseline's failure must not cost the real scores."""
    try:
        return {f"{name}_{metric}": value for metric, value in score().items()}
    except InputChanged:
        raise
    except Exception as error:  # such as a learning rate that suits trained weights alone
        logger.warning("The %s baseline failed. %s", name, str(error) or type(error).__name__)
        return {}


class FinetuneJob:
    def __init__(self, settings: FinetuneSettings, examples: int | None = None) -> None:
        """With `examples`, it trains on a sample of so many."""
        name = required(settings.model.from_pretrained, f"finetune needs a model: {USAGE}")
        self._settings, self._name = settings, name
        self.task = read_task(settings.task)
        self.task = self.task.with_fewer_examples(examples) if examples else self.task
        self._model = ModelVersion(name)
        config, self._tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
        self._length = settings.task.max_length or min(longest_row(config), USUAL_LENGTH)
        check_length("task.max_length", self._length, name, config)
        for role in ("pad", "cls", "sep"):
            require(
                getattr(self._tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer of {name} has no {role} token. Give an encoder, such as a BERT.",
            )
        self.folder = ResultFolder(str(settings.run.dir), "finetune")
        self.identity = result_settings(settings)
        self.identity |= {setting: file.digest for setting, file in self.task.files.items()}
        self.identity |= model_entries(self._model)

    def run(self, accelerator: Accelerator, compared: bool = False) -> dict[str, Any]:
        """Every rank must call this. A comparison needs the last scores, and no model."""
        with ExitStack() as cleanup:
            folder, settings = self.folder, self._settings
            summary, has_model = from_main_process(
                accelerator, lambda: (folder.claim(self.identity, cleanup), folder.model.exists())
            )
            if summary and (has_model or compared):
                logger.info("This run has already finished. For a new one, set another seed.")
                if settings.baselines and summary.get("baselines") is False:
                    summary |= self._baselines(accelerator)
                    from_main_process(accelerator, lambda: write_json(folder.summary, summary))
                return dict(summary)
            if accelerator.is_main_process:
                folder.clear()
            tuning, record = self.tuning(accelerator), None
            if accelerator.is_main_process:
                record = cleanup.enter_context(WandbRun(settings, folder.path, folder.run_id))
            summary = self._train(tuning, accelerator, record, compared)
            if record:
                if not compared:
                    summary["baselines"] = False
                    with atomic_folder(folder.model) as unfinished:
                        tuning.model.save(unfinished)
                        save_tokenizer(unfinished, self._tokenizer, self._length)
                write_json(folder.summary, summary)  # now, in case the baselines are stopped
            if settings.baselines and not compared:
                del tuning
                accelerator.free_memory()
                summary |= self._baselines(accelerator)
            if record:
                record.conclude(summary)
                write_json(folder.summary, summary)
            accelerator.wait_for_everyone()
            return summary

    def tuning(self, accelerator: Accelerator, pretrained: bool = True) -> Tuning:
        model = self._task_model(pretrained)
        return Tuning(model, self._tokenizer, self._length, self._settings, accelerator)

    def probe(self, accelerator: Accelerator) -> dict[str, Any]:
        """The scores of a linear probe, in place of a fine-tune."""
        model, size = self._task_model(pretrained=True), self._settings.train.micro_batch_size
        predicted = probe_predictions(model, self._tokenizer, self._length, size, accelerator)
        return model.task.scores(predicted) | {"jackknife": model.task.jackknife(predicted)}

    def _task_model(self, pretrained: bool) -> TaskModel:
        torch.manual_seed(key(self._settings.seed, "classifier"))
        with unchanged(self._model.files):
            return TaskModel(self._name, self.task, self._settings.model.dropout, pretrained)

    def _baselines(self, accelerator: Accelerator) -> dict[str, Any]:
        logger.info(
            "The model is saved. For comparison, it is now fine-tuned from random weights, which "
            "takes as long again (baselines=false leaves that out)."
        )
        found: dict[str, Any] = {"baselines": True}
        found |= baseline_scores("no_pretraining", lambda: self._untrained_scores(accelerator))
        by_counts = partial(baseline_scores, "tf_idf", lambda: tf_idf_scores(self.task))
        return found | from_main_process(accelerator, by_counts)

    def _untrained_scores(self, accelerator: Accelerator) -> Metrics:
        tuning = self.tuning(accelerator, pretrained=False)
        with ExitStack() as cleanup:
            if shown := accelerator.is_main_process:
                bar = cleanup.enter_context(ProgressBar(0, tuning.loop.steps))
            for metrics in tuning.steps(score_each_epoch=False):
                if shown:
                    bar.count(int(metrics["step"]), "steps")
        return tuning.task.scores(tuning.predicted)

    def _lost_text(self) -> LostText:
        """In a sample of the training examples."""
        examples, backend_tokenizer = self.task.train, text_tokenizer(self._tokenizer)
        sample = random.Random(0).sample(examples, min(len(examples), _EXAMPLES_FOR_LOST_TEXT))
        texts = [" ".join(example.texts)[:CHUNK_CHARACTERS] for example in sample]
        rows = [encoding.ids for encoding in backend_tokenizer.encode_batch_fast(texts)]
        lost, counter = LostText(), LostTextCounter(backend_tokenizer, self._tokenizer.unk_token_id)
        counter.add(lost, texts, np.fromiter(chain(*rows), np.int64), list(map(len, rows)))
        return lost

    def _train(
        self, tuning: Tuning, accelerator: Accelerator, record: WandbRun | None, compared: bool
    ) -> dict[str, Any]:
        task, tokenizer, train, loop = tuning.task, self._tokenizer, tuning.train, tuning.loop
        unknown = sum(int((row.input_ids == tokenizer.unk_token_id).sum()) for row in train)
        if (share := unknown / sum(len(row.input_ids) for row in train)) > NOTABLE_SHARE:
            logger.warning(
                "%.0f%% of the task's tokens are %s: the vocabulary of %s does not fit this text.",
                *(100 * share, tokenizer.unk_token, self._name),
            )
        self._lost_text().warn(task.files["task.train"].path.name, tokenizer)
        facts = {
            "model": self._name,
            "task": task.name,
            "labels": task.labels,
            "train_examples": len(task.train),
            "validation_examples": len(task.validation),
            "max_length": self._length,
            "cut_share": fmean(row.was_cut for row in (*train, *tuning.validation)),
            "unknown_share": share,
            "steps": loop.steps,
            "learning_rate": loop.learning_rate,
            "world_size": accelerator.num_processes,
        }
        facts |= {"skipped_records": task.skipped} if task.skipped else {}
        with ExitStack() as cleanup:
            if record:
                show_task(facts, task.unused_fields)
                bar = cleanup.enter_context(ProgressBar(0, loop.steps))
            for metrics in tuning.steps(score_each_epoch=not compared):
                if record:
                    append_metrics(self.folder.metrics, metrics)
                    record.log(metrics)
                    bar.advance(int(metrics["step"]))
                    bar.report(metrics)
        # The last step's scores. The best epoch's would be flattered by having been chosen.
        scores = {name[5:]: value for name, value in metrics.items() if name.startswith("eval/")}
        summary = facts | scores | task.baseline_scores()
        summary["per_class"] = task.class_scores(tuning.predicted)
        if compared:
            summary["jackknife"] = task.jackknife(tuning.predicted)
        if task.test:
            tested, predicted = replace(task, validation=task.test), tuning.predict(task.test)
            found: dict[str, Any] = {"examples": len(task.test), **tested.scores(predicted)}
            found |= {"per_class": tested.class_scores(predicted)}
            summary |= {f"test_{name}": value for name, value in found.items()}
        return summary
