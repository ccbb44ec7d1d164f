"""Running trials side by side, each in a process of its own, so that a crash ends only that one."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from threading import Thread
from types import ModuleType
from typing import Any

import torch

from pretrain.cache.workers import can_fork, usable_cores
from pretrain.comparison.trial import Result, Trial
from pretrain.errors import InputChanged, Stopped, UserError, explain_fault
from pretrain.metrics import read_metrics
from pretrain.model.hf_io import remote_code
from pretrain.reports.terminal import show_log_messages, tell
from pretrain.runs.sweeps import SWEEP_VARIABLES
from pretrain.runtime.devices import has_gpu
from pretrain.runtime.signals import StopRequest

LOG = "log.txt"
_MOST_JOBS_ON_A_CPU = 4  # by default, since each holds a model and its optimiser
_SECONDS_BETWEEN_LINES = 30


def default_jobs() -> int:
    return torch.cuda.device_count() if has_gpu() else min(usable_cores(), _MOST_JOBS_ON_A_CPU)


def run_trials(trials: list[Trial], jobs: int, quietly: bool = False) -> list[Result]:
    """Run the trials, and return their results in order. A failed one's has an `error`."""
    results = [{"experiment": trial.experiment, "seed": trial.seed} for trial in trials]
    waiting, running = deque(zip(trials, results, strict=True)), dict[int, _Worker]()
    ended, last_line = 0, time.monotonic()

    def announce(trial: Trial, result: Result) -> None:
        nonlocal ended
        ended += 1
        outcome = f"failed. {result['error']}" if "error" in result else "done"
        if not quietly:
            tell(f"[{ended}/{len(trials)}] {trial}: {outcome}", "red" if "error" in result else "")

    with StopRequest() as stop, _ended_with_us(running):
        while (waiting or running) and not stop.pending:
            if waiting and len(running) < jobs:
                trial, result = waiting.popleft()
                if trial.refusal:
                    result["error"] = trial.refusal
                    announce(trial, result)
                else:
                    local_rank = min(set(range(jobs)) - running.keys())
                    running[local_rank] = _Worker(
                        trial, result, local_rank, max(1, usable_cores() // jobs)
                    )
                continue
            ready = wait([worker.pipe for worker in running.values()], timeout=0.2)
            for local_rank, worker in list(running.items()):
                if worker.pipe in ready and not stop.pending and not worker.hear():
                    announce(running.pop(local_rank).trial, worker.result)
            if running and not quietly and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                tell("; ".join(worker.status for worker in running.values()))
                last_line = time.monotonic()
    if stop.pending:
        tell("Stopped, and saved. To go on, run the command again.")
        raise stop.as_exception()
    return results


class _Worker:
    def __init__(self, trial: Trial, result: Result, local_rank: int, threads: int) -> None:
        self.trial, self.result = trial, result
        result["folder"] = trial.folder.path.name
        trial.folder.path.mkdir(parents=True, exist_ok=True)
        context = _context()
        self.pipe, theirs = context.Pipe(duplex=False)
        environment = {k: v for k, v in os.environ.items() if k not in SWEEP_VARIABLES}
        arguments = (trial, local_rank, threads, environment, theirs)
        self.process = context.Process(target=_work, args=arguments)
        with _main_module_hidden():
            self.process.start()
        theirs.close()

    def hear(self) -> bool:
        """Take in what it has found. False once it has ended."""
        try:
            if isinstance(heard := self.pipe.recv(), InputChanged):
                raise heard  # which ends all trials, since no later one could have the same input
            self.result |= heard
            return True
        except EOFError:
            self.process.join()
        if (code := self.process.exitcode) and "error" not in self.result:
            self.result["error"] = (
                f"Its process ended with status {code}. If it ran out of memory, lower jobs. See "
                f"{self.trial.folder.path / LOG}."
            )
        return False

    @property
    def status(self) -> str:
        if "fills_blanks" in self.result:
            return f"{self.trial}: {'fine-tuning' if self.trial.tasks else 'scoring'}"
        steps = [row["step"] for row in read_metrics(self.trial.folder.metrics)]
        last = self.trial.settings.train.steps
        return f"{self.trial}: step {max(steps, default=0)}" + (f"/{last}" if last else "")


@contextmanager
def _ended_with_us(running: dict[int, _Worker]) -> Iterator[None]:
    try:
        yield
    finally:
        # On this signal a run saves. One at its last step finishes instead, and is asked again.
        while alive := [each.process for each in running.values() if each.process.is_alive()]:
            for process in alive:
                process.terminate()
            wait([process.sentinel for process in alive], timeout=1)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Hide the script that called `pretrain.run`, which a new process would run again."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _context() -> Any:
    """Start trials from a server that has done the imports, unless CUDA forbids forking."""
    if has_gpu() or not can_fork():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pretrain.comparison.preload"])
    return context


def _work(
    trial: Trial, local_rank: int, threads: int, environment: dict[str, str], pipe: Connection
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    with (trial.folder.path / LOG).open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    show_log_messages(wanted=True)
    Thread(target=_stop_when_orphaned, daemon=True).start()
    torch.set_num_threads(min(threads, torch.get_num_threads()))  # OMP_NUM_THREADS still caps it
    if has_gpu():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    try:
        with remote_code(trial.settings.model.trust_remote_code):
            for found in trial.findings():
                pipe.send(found)
    except Stopped as stop:
        sys.exit(stop.exit_status)
    except InputChanged as error:
        pipe.send(error)
    except Exception as error:
        traceback.print_exc()
        unforeseen = f"{type(error).__name__}: {error} (see {trial.folder.path / LOG})"
        known = str(error) if isinstance(error, UserError) else explain_fault(error)
        pipe.send({"error": known or unforeseen})


def _stop_when_orphaned() -> None:
    """Stop when the parent dies, so that the folder is unlocked for the next attempt."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
