"""Fitting a timed run's schedule to its pace, and reading an earlier run's to repeat it."""

from pathlib import Path

from accelerate import Accelerator

from pretrain.data.schedule import Schedule
from pretrain.errors import UserError
from pretrain.files import read_json
from pretrain.runs.folder import JobFolder
from pretrain.runtime.distributed import from_main_process
from pretrain.training.checkpoints import Progress

_REVIEWS_AHEAD = 8  # a plan holds for at most this part of the steps that it leaves


class Pacer:
    """The planner of a timed run. Only rank 0's clock counts, so all ranks have one schedule."""

    def __init__(self, schedule: Schedule, seconds: float, accelerator: Accelerator) -> None:
        self._schedule, self._seconds, self._accelerator = schedule, seconds, accelerator
        self._reviewed: tuple[int, float] | None = None  # a step, and the seconds it ended at
        self._due = 0

    def is_due(self, step: int) -> bool:
        return self._due <= step < self._schedule.own_end

    def review(self, progress: Progress) -> None:
        """Plan the last step again, from the recent pace. Every rank must call this."""
        step, since = progress.step, self._reviewed
        now = from_main_process(self._accelerator, lambda: progress.total["seconds"])
        self._reviewed, self._due = (step, now), step + 1
        # A process's first step also compiles and starts the loader, so it gives no pace.
        if since or now >= self._seconds:
            taken, spent = (step - since[0], now - since[1]) if since else (1, now)
            left = max(1, round((self._seconds - now) * taken / spent))
            self._schedule.plans.append([step, step + left])
            self._due = step + max(1, min(2 * taken, left // _REVIEWS_AHEAD))


def recorded_plans(run: str) -> list[list[int]]:
    summary = (
        JobFolder(run, "train").summary
        if Path(run).expanduser().is_dir()
        else Path(run).expanduser()
    )
    try:
        plans = [[int(step), int(end)] for step, end in read_json(summary)["schedule"]]
        if plans and plans == sorted(plans) and all(0 < step < end for step, end in plans):
            return plans
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise UserError(
        f"train.schedule_from: {run} is not a finished run with a train.max_time. Give such a "
        "run's folder, or its summary.json."
    )
