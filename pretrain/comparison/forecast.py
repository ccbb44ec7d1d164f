"""How long a comparison's unfinished work will take, from a few real steps of each kind."""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from pretrain.comparison.plan import Plan
from pretrain.comparison.pool import run_trials
from pretrain.comparison.trial import Result, Trial
from pretrain.config.train import RunSettings
from pretrain.files import digest
from pretrain.runs.folder import list_checkpoints
from pretrain.runtime.distributed import start_accelerator
from pretrain.tasks.finetune import FinetuneJob
from pretrain.training.forecast import RunPace, measure_pace
from pretrain.training.inputs import training_dataset
from pretrain.training.pretraining import Pretraining
from pretrain.training.steps import sample_steps

_SAMPLE_SECONDS = 1.5
_SUITE_PASSES = 3  # under token, word and span masks


class _TimedTrial(Trial):
    """A trial's first steps, timed. Its folder is temporary."""

    def findings(self) -> Iterator[Result]:
        if self.role != "reference":
            corpus = self.corpus()
            self._save_starting_model(corpus)
            work = Pretraining(self.settings, corpus, training_dataset(self.settings, corpus))
            yield {"pretraining": measure_pace(work, corpus, _SAMPLE_SECONDS)}
        paces = {}
        for name, task in self.tasks.items():
            started = time.perf_counter()
            job = FinetuneJob(next(task.fine_tunes(self.fine_tuning)).settings)
            tuning = job.start.tuning(job.task, start_accelerator(self.settings.train.precision))
            loading = time.perf_counter() - started
            step, scoring = sample_steps(tuning, _SAMPLE_SECONDS), tuning.seconds_to_score_a_token()
            train, validation = (
                sum(len(row.input_ids) for row in rows)
                for rows in (tuning.train, tuning.validation)
            )
            paces[name] = {
                "once": loading + scoring * validation,
                "example": step.seconds / min(tuning.plan.batch_size, task.examples),
                "probe": scoring * train,
            }
        yield {"tasks": paces}


def forecast_seconds(plan: Plan, jobs: int) -> float | None:
    """Return the time that is left, or None if no run gets through its first steps."""
    unfinished = [trial for trial in plan.trials if not trial.refusal and _has_work(trial)]
    if not unfinished:
        return 0.0
    alike = {_kind(trial): trial for trial in reversed(unfinished)}
    with TemporaryDirectory() as scratch:
        timed_trials: list[Trial] = []
        for kind, trial in alike.items():
            settings = replace(trial.settings, run=RunSettings(dir=str(Path(scratch, kind))))
            timed_trials.append(replace(_TimedTrial(**vars(trial)), settings=settings))
        paces = dict(zip(alike, run_trials(timed_trials, jobs, quietly=True), strict=True))
    seconds = [_seconds(trial, paces[_kind(trial)]) for trial in unfinished]
    if not (known := [each for each in seconds if each is not None]):
        return None
    lanes = [0.0] * jobs
    for each in seconds:
        lanes[lanes.index(min(lanes))] += fmean(known) if each is None else each
    return max(lanes)


def _kind(trial: Trial) -> str:
    """Return a name that trials share if they go at nearly one pace."""
    own = trial.settings
    model = asdict(own.model) | {"initialisation": None, "embeddings_from": None}
    sizes = [own.train.batch_size, own.data.max_length, own.train.optimiser]
    work = [own.objective.name, round(own.masking.rate or 0.15, 1), trial.role == "reference"]
    return digest([model, sizes, work])


def _has_work(trial: Trial) -> bool:
    base = trial.fine_tuning
    return (trial.role == "pretrained" and not trial.folder.finished) or any(
        task.unfinished(base) or task.lacks_probe(base) for task in trial.tasks.values()
    )


def _seconds(trial: Trial, measured: Result) -> float | None:
    if "error" in measured:
        return None
    seconds, loop, base = 0.0, trial.settings.train, trial.fine_tuning
    if trial.role == "pretrained" and not trial.folder.finished:
        pace: RunPace = measured["pretraining"]
        steps = pace.steps(loop)
        for saved in list_checkpoints(trial.folder.checkpoints)[-1:]:
            steps = max(1, steps - int(saved.name.removeprefix("step-")))
        seconds += pace.seconds(loop, steps) + _SUITE_PASSES * pace.scoring
    for name, task in trial.tasks.items():
        own = measured["tasks"][name]
        for each in task.unfinished(base):
            seconds += own["once"] + task.examples_read(each.examples) * own["example"]
        if task.lacks_probe(base):
            seconds += own["once"] + own["probe"]
    return seconds
