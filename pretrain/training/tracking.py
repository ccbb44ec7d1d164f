"""The run's W&B record. It never asks for a login, and an absent server only sends it offline."""

import logging
import os
import shlex
from dataclasses import asdict, astuple
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import wandb

from pretrain.reports.blanks import FilledBlank
from pretrain.settings import TrainSettings
from pretrain.training.metrics_file import Metrics

_CONNECT_SECONDS = 20
_UPLOAD_SECONDS = 60

logger = logging.getLogger(__name__)


class WandbRun:
    def __init__(self, settings: TrainSettings, folder: Path, run_id: str) -> None:
        self._settings, self._folder, self._id = settings, folder.absolute(), run_id

    def __enter__(self) -> Self:
        # Off unless asked for: an offline run should make no connection at all.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # Tables are staged with the run, so that its folder can be synced from another machine.
        self._stages_here = "WANDB_DATA_DIR" not in os.environ
        os.environ.setdefault("WANDB_DATA_DIR", str(self._folder / "wandb"))
        asked = self._settings.wandb.mode or os.environ.get("WANDB_MODE", "").lower() or None
        try:
            self._run = self._start(self._mode(asked))
        except wandb.Error as error:
            logger.warning("W&B did not start (%s). Recording offline instead.", error)
            wandb.teardown()  # the failed attempt still holds the run's id
            self._run = self._start("offline")
        # W&B drops rows whose own step goes back, as it does after a resume; a metric may.
        self._run.define_metric("*", step_metric="step")
        if not (self._run.offline or self._run.disabled):
            logger.info("W&B: %s", self._run.url)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._run.offline and not self._run.disabled:
            parts = sorted((self._folder / "wandb").glob(f"offline-run-*-{self._id}"))
            command = shlex.join(["wandb", "sync", *map(str, parts)])
            logger.info("W&B recorded this run offline. To upload it: %s", command)
        self._run.finish(exit_code=0 if kind is None else 1)
        if self._stages_here:
            del os.environ["WANDB_DATA_DIR"]

    def log(self, metrics: Metrics) -> None:
        self._run.log(dict(metrics))

    def log_page(self, step: int, name: str, page: str) -> None:
        """W&B escapes nothing, so the page must have. `inject` would add a remote stylesheet."""
        self._run.log({"step": step, name: wandb.Html(page, inject=False, data_is_not_path=True)})

    def conclude(self, step: int, summary: dict[str, Any], blanks: list[FilledBlank]) -> None:
        rows = [list(astuple(blank)) for blank in blanks]
        table = wandb.Table(columns=["text", "answer", "guesses"], data=rows)
        self._run.log({"step": step, "eval/samples": table})
        self._run.summary.update(summary)

    @staticmethod
    def _mode(asked: str | None) -> str:
        if asked in ("offline", "dryrun", "disabled"):
            return "disabled" if asked == "disabled" else "offline"
        if _logged_in():
            return "online"
        if asked:
            logger.warning("You are not logged in to W&B (`wandb login`). Recording offline.")
        return "offline"

    def _start(self, mode: Any) -> wandb.Run:
        chosen = self._settings.wandb
        return wandb.init(
            mode=mode,
            id=self._id,
            resume="allow",
            name=self._folder.name,
            project=chosen.project or os.environ.get("WANDB_PROJECT") or "pretrain",
            entity=chosen.entity,
            group=chosen.group,
            dir=self._folder,
            config=asdict(self._settings),
            settings=wandb.Settings(
                silent=True,
                console="off",  # capturing it would record every frame of the progress bar
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _CONNECT_SECONDS)),
                finish_timeout=_UPLOAD_SECONDS,
            ),
        )


def _logged_in() -> bool:
    # wandb reports no credentials while WANDB_MODE says offline, though wandb.mode outranks it.
    settings = wandb.setup().settings
    settings.mode, settings.silent = "online", True
    return wandb.login(prompt=False, verify=False)
