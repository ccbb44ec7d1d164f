"""Printing. Whatever a user wrote, in a corpus or a file name, is shown and never obeyed."""

import logging
import os
import re
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

# Control codes, marks that reverse the text's direction, and bytes that could not be decoded.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
NAME_CELLS = 13  # so that lists of facts line up with each other
_SECONDS_BETWEEN_LINES = 10
LOGGERS = ("pretrain", "hydra_plugins")  # a sweeper names its best trial in its log


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output. Ctrl-C ends a `| tee` at once, and the run has yet to save."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# In a notebook they print lines, as to a file. rich's own display there needs ipywidgets.
results, messages = (
    _Console(markup=False, emoji=False, highlight=False, force_jupyter=False, stderr=stderr)
    for stderr in (False, True)
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escaped_json(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style=style)


def tell(message: str, style: str = "") -> None:
    """Print to standard error, unwrapped, so that a path or a command in it can be copied."""
    messages.print(plain(message, style), soft_wrap=True)


def show_facts(facts: Iterable[tuple[str, object]], console: Console = results) -> None:
    facts = list(facts)
    width = max([NAME_CELLS, *(len(name) for name, _ in facts)]) + 2
    for name, value in facts:
        console.print(plain(name.ljust(width), "bold") + plain(value), soft_wrap=True)


def show_table(headers: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(plain(header), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    results.print(table)


class _MessageHandler(logging.Handler):
    _bar: "ProgressBar | None" = None

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._show_bytes(*progress)
        elif record.levelno >= logging.WARNING:
            tell(f"Warning: {record.getMessage()}", "yellow")
        elif record.levelno >= logging.INFO:
            tell(record.getMessage())

    def _show_bytes(self, done: int, total: int) -> None:
        if done < total:
            self._bar = self._bar or ProgressBar(0, -(-total // 10**6)).__enter__()
            self._bar.count(done // 10**6, "MB")
        elif self._bar:
            self._bar.close()
            self._bar = None


def is_first_rank() -> bool:
    """Return whether this is rank 0, under a launcher or under `srun` alone."""
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def show_log_messages(wanted: bool) -> None:
    for logger in map(logging.getLogger, LOGGERS):
        logger.handlers = [_MessageHandler() if wanted else logging.NullHandler()]
        logger.setLevel(logging.DEBUG)  # at which preparation reports its progress
        logger.propagate = False


class ProgressBar:
    def __init__(self, first_step: int, steps: int | None) -> None:
        self._first_step, self.steps = first_step, steps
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
        self._bar.update(
            self._task, completed=step, total=self.steps, description=self._status(step)
        )

    def count(self, done: int, unit: str) -> None:
        """Advance, and now and then print a line where there is no bar to see."""
        self._bar.update(self._task, completed=done, description=f"{unit}  {self._status(done)}")
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            tell(f"{done:,}/{self.steps:,} {unit}  {self._status(done)}")
            self._last_line = time.monotonic()

    def report(self, metrics: dict[str, float]) -> None:
        self._latest |= metrics
        step = int(metrics["step"])
        overdue = self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if "eval/loss" in metrics or overdue:
            held_out = f"held-out {metrics['eval/loss']:.3f}  " if "eval/loss" in metrics else ""
            tell(f"step {step}/{self.steps or '?'}  {held_out}{self._status(step)}".rstrip())
            self._last_line = time.monotonic()

    def _status(self, step: int) -> str:
        parts = []
        if "train/loss" in self._latest:
            parts.append(f"loss {self._latest['train/loss']:.3f}")
            parts.append(f"{self._latest['train/tokens_per_second']:,.0f} tokens/s")
        if self.steps and step > self._first_step:
            pace = (time.monotonic() - self._started) / (step - self._first_step)
            parts.append(f"{timedelta(seconds=round(pace * (self.steps - step)))} left")
        return "  ".join(parts)
