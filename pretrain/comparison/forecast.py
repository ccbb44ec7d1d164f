"""How long a comparison's unfinished work will take, from a few real steps of each kind."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from pretrain.comparison.plan import Plan
from pretrain.comparison.pool import run_trials
from pretrain.comparison.trial import Result, Trial
from pretrain.config.durations import seconds_in
from pretrain.config.train import RunSettings
from pretrain.data.packing import PackedRows
from pretrain.data.schedule import schedule_of
from pretrain.evaluation.validation import Evaluator
from pretrain.files import digest
from pretrain.runs.folder import list_checkpoints
from pretrain.runtime.distributed import start_accelerator
from pretrain.tasks.finetune import FinetuneJob
from pretrain.training.build import pretrainer, starting_model
from pretrain.training.forecast import sample_steps
from pretrain.training.inputs import prepared, training_dataset

_SAMPLE_SECONDS = 1.5
_SAMPLE_ROWS = 64
_SUITE_PASSES = 3  # under token, word and span masks


class _TimedTrial(Trial):
    """A trial's first steps, timed. Its folder is temporary."""

    def findings(self) -> Iterator[Result]:
        if self.role != "reference":
            yield self._pretraining_pace()
        paces = {}
        for name, task in self.tasks.items():
            started = time.perf_counter()
            job = FinetuneJob(next(task.fine_tunes(self.fine_tuning)).settings)
            tuning = job.tuning(start_accelerator(self.settings.train.precision))
            loading = time.perf_counter() - started
            training, scoring = tuning.sample_pace(_SAMPLE_SECONDS)
            train, validation = (
                sum(len(row.input_ids) for row in rows)
                for rows in (tuning.train, tuning.validation)
            )
            paces[name] = {
                "once": loading + scoring * validation,
                "example": training * train / task.examples,
                "probe": scoring * train,
            }
        yield {"tasks": paces}

    def _pretraining_pace(self) -> Result:
        settings, corpus = self.settings, prepared(self.settings)
        self._save_starting_model(corpus)
        dataset, model = training_dataset(settings, corpus), starting_model(settings, corpus)
        loop = replace(settings.train, learning_rate=0.0, eval_rows=_SAMPLE_ROWS)
        trainer = pretrainer(model, loop, settings.seed, dataset.train)
        trainer.schedule = schedule_of(loop, len(dataset.train.packed))
        _, step, _ = sample_steps(trainer, dataset, _SAMPLE_SECONDS)
        evaluator = Evaluator(model, trainer.accelerator, corpus, dataset.validation, loop)
        started = time.perf_counter()
        evaluator.score()
        row = (time.perf_counter() - started) / evaluator.row_count
        rows = min(len(PackedRows(corpus.validation)), settings.train.eval_rows or math.inf)
        return {"step": step, "evaluation": row * rows, "rows": len(dataset.train.packed)}


def forecast_seconds(plan: Plan, jobs: int) -> float | None:
    """None if no run gets through its first steps, for a reason that the runs will give."""
    unfinished = [trial for trial in plan.trials if not trial.refusal and _has_work(trial, plan)]
    if not unfinished:
        return 0.0
    alike = {_kind(trial): trial for trial in reversed(unfinished)}
    with TemporaryDirectory() as scratch:
        timed_trials: list[Trial] = []
        for kind, trial in alike.items():
            settings = replace(trial.settings, run=RunSettings(dir=str(Path(scratch, kind))))
            timed_trials.append(replace(_TimedTrial(**vars(trial)), settings=settings))
        paces = dict(zip(alike, run_trials(timed_trials, jobs, quietly=True), strict=True))
    seconds = [_seconds(trial, paces[_kind(trial)], plan) for trial in unfinished]
    if not (known := [each for each in seconds if each is not None]):
        return None
    lanes = [0.0] * jobs
    for each in seconds:
        lanes[lanes.index(min(lanes))] += fmean(known) if each is None else each
    return max(lanes)


def _kind(trial: Trial) -> str:
    """Trials of one kind go at one pace, near enough."""
    own = trial.settings
    model = asdict(own.model) | {"initialisation": None, "embeddings_from": None}
    sizes = [own.train.batch_size, own.data.max_length, own.train.optimiser]
    work = [own.objective.name, round(own.masking.rate or 0.15, 1), trial.role == "reference"]
    return digest([model, sizes, work])


def _has_work(trial: Trial, plan: Plan) -> bool:
    base = trial.fine_tuning
    return (trial.role == "pretrained" and not trial.folder.finished) or any(
        task.unfinished(base, plan.tasks[name]) or task.lacks_probe(base, plan.tasks[name])
        for name, task in trial.tasks.items()
    )


def _seconds(trial: Trial, pace: Result, plan: Plan) -> float | None:
    if "error" in pace:
        return None
    seconds, loop, base = 0.0, trial.settings.train, trial.fine_tuning
    if trial.role == "pretrained" and not trial.folder.finished:
        steps = schedule_of(loop, pace["rows"]).steps
        steps = steps or round(seconds_in(str(loop.max_time)) / pace["step"])
        for saved in list_checkpoints(trial.folder.checkpoints)[-1:]:
            steps = max(0, steps - int(saved.name.removeprefix("step-")))
        evaluations = 2 + steps // loop.eval_every + _SUITE_PASSES
        seconds += steps * pace["step"] + evaluations * pace["evaluation"]
    for name, task in trial.tasks.items():
        own = pace["tasks"][name]
        for each in task.unfinished(base, plan.tasks[name]):
            seconds += own["once"] + task.examples_read(each.examples) * own["example"]
        seconds += (own["once"] + own["probe"]) * task.lacks_probe(base, plan.tasks[name])
    return seconds
