"""How each model of a comparison is scored on a task: fine-tunes, few labels and a probe."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pretrain.cache.fingerprints import FileVersion
from pretrain.config.commands import (
    ComparedTuningSettings,
    CompareSettings,
    FinetuneSettings,
    TuningLoopSettings,
    TuningSettings,
)
from pretrain.config.data import TaskSettings
from pretrain.config.train import LARGEST_SEED, RunSettings
from pretrain.errors import require
from pretrain.files import digest, read_json, write_json
from pretrain.metrics import read_metrics
from pretrain.model.version import ModelVersion
from pretrain.runs.folder import JobFolder
from pretrain.runs.migrate import as_first_named
from pretrain.runs.record import Record
from pretrain.runtime.distributed import start_accelerator
from pretrain.seeding import key
from pretrain.tasks.finding import in_folder
from pretrain.tasks.finetune import FinetuneJob
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.rule import length_of, short_epochs

_PROBE_FORMAT = 1
_CHEAP_EXAMPLES, _CHEAP_REPEATS = 32_000, 3
_FEWEST_SCORED, _FEWEST_TRAINED = 200, 100

Check = Callable[[Iterable[FileVersion]], None]  # that the inputs, and these, are as planned


class FineTune(NamedTuple):
    settings: FinetuneSettings
    examples: int  # that it trains on
    few: bool


@dataclass(frozen=True)
class ComparedTask:
    settings: TaskSettings
    tuning: ComparedTuningSettings
    examples: int  # to train on
    kind: Task  # without its examples, which each process reads for itself
    files: dict[str, str]  # the digest of each, by its setting

    def examples_read(self, examples: int) -> int:
        """Count the examples that a fine-tune reads in all its epochs."""
        steps, batch_size = length_of(self.tuning, self.kind, examples)
        return steps * examples // math.ceil(examples / batch_size)

    @property
    def repeats(self) -> int:
        is_cheap = self.examples_read(self.examples) <= _CHEAP_EXAMPLES
        return self.tuning.repeats or (_CHEAP_REPEATS if is_cheap else 1)

    @property
    def few_labels(self) -> int | None:
        """The examples of the small fine-tune, or None if the task has hardly more."""
        few = self.tuning.few_labels
        return few if few and 2 * few <= self.examples else None

    def fine_tunes(self, base: FinetuneSettings) -> Iterator[FineTune]:
        """Yield a trial's fine-tunes. `base` has its model, seed, micro-batch size and folder."""
        for repeat in range(self.repeats):
            seed = key(base.seed, "repeat", repeat) % LARGEST_SEED if repeat else base.seed
            yield self._fine_tune(
                replace(base, seed=seed), None, (f"-{repeat + 1}" if repeat else "")
            )
        if few := self.few_labels:
            yield self._fine_tune(base, few, f"-{few}-labels")

    def _fine_tune(self, base: FinetuneSettings, few: int | None, suffix: str) -> FineTune:
        examples = few or self.examples
        tuning = {each.name: getattr(self.tuning, each.name) for each in fields(TuningSettings)}
        if self.tuning.rule == "short":  # whose folders are known by these values
            tuning["epochs"] = short_epochs(self.tuning, examples)
            tuning["batch_size"] = length_of(self.tuning, self.kind, examples).batch_size
        loop = TuningLoopSettings(**tuning, micro_batch_size=base.train.micro_batch_size)
        settings = replace(base, task=self.settings, train=loop)
        record = Record.of("finetune", settings, self.files)
        trial = JobFolder(base.run.dir, "train")
        stored = (
            each
            for each in trial.inner(f"task-????????{suffix}", "finetune")
            if _is_of(each, record)
        )
        new = trial.path / f"task-{digest(record.identity)[:8]}{suffix}"
        folder = next((each.path for each in stored), new)
        settings = replace(settings, run=RunSettings(dir=str(folder)))
        return FineTune(settings, examples, bool(few))

    def unfinished(self, base: FinetuneSettings) -> list[FineTune]:
        folders = (
            (each, JobFolder(each.settings.run.dir, "finetune")) for each in self.fine_tunes(base)
        )
        return [each for each, folder in folders if not folder.summary.exists()]

    def lacks_probe(self, base: FinetuneSettings) -> bool:
        return self.tuning.probe and not self._probe_file(base).exists()

    def _probe_file(self, base: FinetuneSettings) -> Path:
        name = digest(
            [_PROBE_FORMAT, as_first_named(asdict(self.settings)), [*self.files.values()]]
        )[:8]
        return Path(str(base.run.dir), f"probe-{name}.json")

    def scores(self, base: FinetuneSettings, precision: str, check: Check) -> dict[str, Any]:
        """Run the fine-tunes that have not finished, and return the task's part of a result."""
        summaries, losses = [], list[float]()
        for settings, _, few in self.fine_tunes(base):
            if not few:
                job = _checked_job(settings, None, check)
                summaries.append(job.run(start_accelerator(precision), compared=True))
                losses += [row["train/loss"] for row in [*read_metrics(job.folder.metrics)][-1:]]
        return _mean_scores(job.task, summaries) | {"train_loss": fmean(losses or [0.0])}

    def other_scores(
        self, base: FinetuneSettings, precision: str, check: Check
    ) -> Iterator[dict[str, Any]]:
        *_, (settings, examples, few) = self.fine_tunes(base)
        if few:
            job = _checked_job(settings, examples, check)
            summary = job.run(start_accelerator(precision), compared=True)
            yield {"few_labels": _main_score(job.task, summary)}
        if self.tuning.probe:
            job = _checked_job(replace(base, task=self.settings), None, check)
            path = self._probe_file(base)
            model = ModelVersion(str(base.model.from_pretrained)).fingerprint
            if not path.exists() or read_json(path)["model"] != model:
                write_json(path, job.probe(start_accelerator(precision)) | {"model": model})
            yield {"probe": _main_score(job.task, read_json(path))}


def _is_of(folder: JobFolder, fine_tune: Record) -> bool:
    """Return whether the folder has these settings and task files. The model is the trial's."""
    stored = folder.stored()
    if stored is None or fine_tune.changed_settings(stored):
        return False
    files = {name: each for name, each in stored.fingerprints.items() if name.startswith("task.")}
    return files == fine_tune.fingerprints


def _checked_job(settings: FinetuneSettings, examples: int | None, check: Check) -> FinetuneJob:
    check(())
    job = FinetuneJob(settings, examples)
    check(job.task.files.values())
    return job


def _main_score(task: Task, summary: dict[str, Any]) -> dict[str, Any]:
    return {name: summary[name] for name in (task.leading_metric, "jackknife")}


def _mean_scores(task: Task, summaries: list[dict[str, Any]]) -> dict[str, Any]:
    baselines = list(task.baseline_scores())
    names = [name.removeprefix(f"{task.baseline}_") for name in baselines]
    names += [f"test_{name}" for name in names if task.test]
    found: dict[str, Any] = {name: fmean(each[name] for each in summaries) for name in names}
    found |= {name: summaries[0][name] for name in (*baselines, "cut_share", "unknown_share")}
    if overlap := task.overlap(task.validation):
        found["validation_overlap"] = overlap
    if len(summaries) > 1:
        found["repeats"] = [each[task.leading_metric] for each in summaries]
    if jackknives := [each["jackknife"] for each in summaries if "jackknife" in each]:
        found["jackknife"] = np.mean(jackknives, axis=0).tolist()
    return found


def named_tasks(settings: CompareSettings) -> dict[str, TaskSettings]:
    tasks = {}
    if settings.task.train:
        path = Path(settings.task.train).expanduser().absolute()
        stem = path.name.split(".")[0]
        tasks[path.parent.name if stem.lower() == "train" else stem] = settings.task
    for folder in settings.tasks:
        name = Path(folder).expanduser().resolve().name
        require(name not in tasks, f"Two tasks are named {name}. Rename a folder.")
        tasks[name] = in_folder(folder, settings.task)
    return tasks


def too_small(name: str, task: Task) -> Iterator[str]:
    """Yield a warning for each way in which the task is too small to tell much."""
    scored, trained = map(task.scored_count, (task.validation, task.train))
    unit = task.scored_things
    if scored < _FEWEST_SCORED:
        yield (
            f"{name} is too small to tell entries apart: it has {scored} {unit} to score, so each "
            f"is worth {100 / max(1, scored):.1f} points. Give it 1,000 or more."
        )
    if trained < _FEWEST_TRAINED:
        yield (
            f"{name} is too small to fine-tune on: with {trained} {unit}, its scores will be "
            "mostly chance. Give it a few hundred."
        )
