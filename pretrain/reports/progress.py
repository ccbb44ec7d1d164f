"""The progress bar, or plain lines where the output goes to a file."""

import time
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from pretrain.reports.terminal import messages, tell

_SECONDS_BETWEEN_LINES = 10


class ProgressBar:
    def __init__(self, first_step: int, steps: int) -> None:
        self._first_step, self._steps = first_step, steps
        self._latest: dict[str, float] = {}
        self._started = self._last_line = time.monotonic()
        self._bar = Progress(
            MofNCompleteColumn(),
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=messages,
            refresh_per_second=2,
            redirect_stdout=False,
            transient=True,
            disable=not messages.is_interactive,
        )
        self._task = self._bar.add_task("", total=steps, completed=first_step)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bar.stop()

    def advance(self, step: int) -> None:
        self._bar.update(self._task, completed=step, description=self._status(step))

    def report(self, metrics: dict[str, float]) -> None:
        self._latest |= metrics
        step = int(metrics["step"])
        overdue = self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if "eval/loss" in metrics or overdue:
            held_out = f"held-out {metrics['eval/loss']:.3f}  " if "eval/loss" in metrics else ""
            tell(f"step {step}/{self._steps}  {held_out}{self._status(step)}".rstrip())
            self._last_line = time.monotonic()

    def _status(self, step: int) -> str:
        parts = []
        if "train/loss" in self._latest:
            parts.append(f"loss {self._latest['train/loss']:.3f}")
            parts.append(f"{self._latest['train/tokens_per_second']:,.0f} tokens/s")
        if step > self._first_step:
            pace = (time.monotonic() - self._started) / (step - self._first_step)
            parts.append(f"{timedelta(seconds=round(pace * (self._steps - step)))} left")
        return "  ".join(parts)
