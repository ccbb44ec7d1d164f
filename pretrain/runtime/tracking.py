"""The run's W&B record. It never asks for a login, and nothing that W&B does can stop training.

Every call is made by a thread of its own, and `metrics.jsonl` makes up for what W&B has missed.
W&B gets files' names without their folders, and gets text only under `wandb.samples`.
"""

import logging
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, Self

import wandb

from pretrain.errors import Stopped
from pretrain.files import read_json, write_json
from pretrain.metrics import Metrics
from pretrain.runs.privacy import FileNames
from pretrain.runs.sweeps import sweep_run_id
from pretrain.settings import as_it_runs

_START_SECONDS = 5  # training waits no longer than this
_CONNECT_SECONDS = 20
_UPLOAD_SECONDS = 60

_WITH_LABELS = re.compile(r"labels|per_class")  # keys of a summary that hold a task's own words

logger = logging.getLogger(__name__)


class WandbRun:
    def __init__(self, settings: Any, folder: Path, run_id: str) -> None:
        # `settings` are those of any command that has a `wandb` group.
        self._settings = settings
        self._sends_text, self._named = settings.wandb.samples, FileNames(as_it_runs(settings))
        self._folder = folder.absolute()
        self._id = sweep_run_id() or run_id
        self._receipt = self._folder / "wandb" / f"recorded-{self._id}.json"
        self._recorded = -1.0  # W&B has every step up to this one
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._started = Event()
        self._thread = Thread(target=self._work, name="wandb", daemon=True)
        self._exit_code = 0

    def __enter__(self) -> Self:
        # Off unless asked for: an offline run should make no connection at all.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # Tables are staged with the run, so that its folder can be synced from another machine.
        self._stages_here = "WANDB_DATA_DIR" not in os.environ
        os.environ.setdefault("WANDB_DATA_DIR", str(self._folder / "wandb"))
        self._thread.start()
        self._started.wait(_START_SECONDS)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._exit_code = int(kind not in (None, Stopped))
        self._calls.put(None)
        self._thread.join(_CONNECT_SECONDS + _UPLOAD_SECONDS)
        if self._stages_here:
            del os.environ["WANDB_DATA_DIR"]

    def log(self, metrics: Metrics) -> None:
        """Log a step's metrics, unless W&B has that step already."""

        def call() -> None:
            if metrics["step"] > self._recorded:
                self._run.log(dict(metrics))
                self._recorded = metrics["step"]

        self._calls.put(call)

    def log_page(self, step: int, name: str, page: str) -> None:
        """Log a page with text, which must be escaped. `inject` would add a remote stylesheet."""

        def call() -> None:
            if self._sends_text and step > self._recorded:
                html = wandb.Html(self._named(page), inject=False, data_is_not_path=True)
                self._run.log({"step": step, name: html})

        self._calls.put(call)

    def log_table(self, step: int, name: str, columns: list[Any], rows: list[list[Any]]) -> None:
        rows = self._named(rows)
        self._calls.put(lambda: self._run.log({"step": step, name: wandb.Table(columns, rows)}))

    def conclude(self, summary: dict[str, Any]) -> None:
        sent = {k: v for k, v in summary.items() if self._sends_text or not _WITH_LABELS.search(k)}
        self._calls.put(lambda: self._run.summary.update(self._named(sent)))

    def _work(self) -> None:
        try:
            self._open()
            self._started.set()
            while call := self._calls.get():
                call()
            self._close()
        except Exception as error:  # whatever it is, the run is worth more than its record
            logger.warning(
                "W&B has stopped recording (%s). Training goes on, and metrics.jsonl is whole.",
                error or type(error).__name__,
            )
            self._started.set()

    def _open(self) -> None:
        asked = self._settings.wandb.mode or os.environ.get("WANDB_MODE", "").lower() or None
        try:
            self._run = self._start(_mode(asked))
        except wandb.Error as error:
            logger.warning("W&B did not start (%s). Recording offline instead.", error)
            if wandb.run is None:
                wandb.teardown()  # the failed attempt still holds the run's id
            self._run = self._start("offline")
        # W&B drops rows whose own step goes back, as it does after a resume; a metric may.
        self._run.define_metric("*", step_metric="step")
        if not (self._run.offline or self._run.disabled):
            logger.info("W&B: %s", self._run.url)
            self._recorded = self._run.summary.get("step", -1) if self._run.resumed else -1
        elif self._receipt.exists():
            self._recorded = read_json(self._receipt)["step"]

    def _close(self) -> None:
        offline, disabled = self._run.offline, self._run.disabled
        self._run.finish(exit_code=self._exit_code)
        if disabled:
            return
        # Only now: W&B buffers its file, so a killed run's last points may not be in it.
        write_json(self._receipt, {"step": self._recorded})
        if offline:
            parts = sorted((self._folder / "wandb").glob(f"offline-run-*-{self._id}"))
            command = shlex.join(["wandb", "sync", *map(str, parts)])
            logger.info("W&B recorded this run offline. To upload it: %s", command)

    def _start(self, mode: Any) -> wandb.Run:
        chosen = self._settings.wandb
        return wandb.init(
            mode=mode,
            id=self._id,
            resume="allow",
            reinit="create_new",  # a program that calls `pretrain.run` may have a run of its own
            name=self._folder.name,
            project=chosen.project or os.environ.get("WANDB_PROJECT") or "pretrain",
            entity=chosen.entity,
            group=chosen.group,
            dir=self._folder,
            config=self._named(as_it_runs(self._settings)),
            settings=wandb.Settings(
                silent=True,
                # By default it records the command line, the folder, the host and the repository.
                x_disable_meta=True,
                x_save_requirements=False,
                disable_git=True,
                disable_code=True,
                disable_job_creation=True,
                host="",
                console="off",  # capturing it would record every frame of the progress bar
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _CONNECT_SECONDS)),
                finish_timeout=_UPLOAD_SECONDS,
            ),
        )


def _mode(asked: str | None) -> str:
    if asked in ("offline", "dryrun", "disabled"):
        return "disabled" if asked == "disabled" else "offline"
    if _logged_in():
        return "online"
    if asked:
        logger.warning("You are not logged in to W&B (`wandb login`). Recording offline.")
    return "offline"


def _logged_in() -> bool:
    # wandb reports no credentials while WANDB_MODE says offline, though wandb.mode outranks it.
    settings = wandb.setup().settings
    before, (settings.mode, settings.silent) = (settings.mode, settings.silent), ("online", True)
    try:
        return wandb.login(prompt=False, verify=False)
    finally:
        settings.mode, settings.silent = before
