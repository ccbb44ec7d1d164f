"""A job's folder: who may write to it, and whether it holds this job or another."""

import logging
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from pretrain.errors import UserError, require
from pretrain.files import read_json, remove_leftovers, write_json
from pretrain.runs import migrate
from pretrain.runs.record import RECORD_FORMAT, TOKENS, Record

_RUN_RECORD, _JOB_RECORD = "run.json", "job.json"
_OUTPUTS = ("metrics.jsonl", "summary.json", "checkpoints", "model")
_OF_A_RUN = ("config.yaml", "curves.png", "masking.html")
_OF_OTHER_JOBS = ("masks.jsonl", "results.json", "report.html")

_LARGEST_RECORD = 1 << 20  # bytes

CHECKPOINT_NAMES = r"step-\d+"
_STAGE_NAMES = r"no-pretraining(-\d+)?|(fold|labelled)-\d+"
# A pattern for the name of everything that any job writes into its folder.
OWN_NAMES = "|".join(
    [
        *map(re.escape, (_RUN_RECORD, _JOB_RECORD, *_OUTPUTS, *_OF_A_RUN, *_OF_OTHER_JOBS)),
        r"\.?(validation|out_of_fold|report)(\.new)?\.(jsonl|html)(\.written)?",
        r"wandb|\.model\.written|probe-[0-9a-f]{8}\.json|\w+\.format-\d+\.(json|yaml)",
    ]
)

logger = logging.getLogger(__name__)


class JobFolder:
    def __init__(self, path: str | Path | None, command: str) -> None:
        self.path, self.command = Path(str(path)).expanduser(), command
        self.record = self.path / (_RUN_RECORD if command == "train" else _JOB_RECORD)
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"  # written last
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.teachers_labels = self.checkpoints / "teacher.npy"

    @property
    def finished(self) -> bool:
        return self.summary.exists() and self.model.exists()

    @property
    def holds_work(self) -> bool:
        """Whether it has weights, which another job must not replace."""
        if self.command == "compare":
            return any(trial.holds_work for trial in self.inner("*", "train"))
        has_checkpoints = any(list_checkpoints(each.checkpoints) for each in (self, *self.stages))
        return has_checkpoints or self.model.exists()

    def stage(self, name: str) -> "JobFolder":
        """Return the folder of one of several fine-tunes that a job makes. It goes when all end."""
        return JobFolder(self.checkpoints / name, self.command)

    @property
    def stages(self) -> list["JobFolder"]:
        names = (path.name for path in self.checkpoints.glob("*/"))
        return [self.stage(name) for name in names if re.fullmatch(_STAGE_NAMES, name)]

    def inner(self, pattern: str, command: str) -> list["JobFolder"]:
        """Return the folders inside this one whose names match, as those of the command."""
        return [JobFolder(path, command) for path in sorted(self.path.glob(f"{pattern}/"))]

    def stored(self) -> Record | None:
        """Read the record, in today's format. Return None if this command wrote none here."""
        try:
            found = read_json(self.record)
            if found.get("command", "train") != self.command:
                return None
            require(
                found["format"] <= RECORD_FORMAT,
                f"{self.path} was written by a newer pretrain (format {found['format']}). "
                "Upgrade it.",
            )
            return migrate.upgraded_record(found, self.path)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            require(
                not (self.command == "train" and self.record.exists() and self.holds_work),
                f"The record in {self.path} is damaged, so this run cannot be recognised. To go on "
                "from its weights, give a checkpoint to model.from_pretrained, with another "
                "run.dir.",
            )
            return migrate.implied_record(self.path, self.command)

    def holds(self, job: Record) -> bool:
        stored = self.stored()
        return stored is not None and not job.differences(stored)

    def refuse(self, differences: list[str]) -> None:
        require(
            not differences,
            f"{self.path} holds a different run:\n"
            + "".join(f"  {difference}\n" for difference in differences)
            + "Undo the change to resume that run, or set another run.dir to start a new one.",
        )

    def refuse_foreign_files(self) -> None:
        own = {"train": _OF_A_RUN, "finetune": ()}.get(self.command, _OF_OTHER_JOBS)
        for name in () if self.stored() else (*_OUTPUTS, *own, _RUN_RECORD, _JOB_RECORD):
            require(
                not (self.path / name).exists(),
                f"{self.path} is not a folder of {self.command}, which would overwrite its {name}. "
                "Set another run.dir.",
            )

    def claim(self, job: Record, until: ExitStack, extends: bool = False) -> str:
        """Become the folder's only writer, record the job, and return its id.

        A folder that holds another job's weights is refused. Without weights, it is taken over.
        """
        self.refuse_foreign_files()
        self._lock(until)
        stored = self.stored()
        if stored and self.holds_work:
            self.refuse(job.differences(stored))
        if stored:
            migrate.keep_old_record(stored, self.record)
        if not stored or job.differences(stored):
            self.clear()
        elif self.finished and not extends:  # nothing will run, so the record stays as it is
            job = replace(stored, settings=job.settings | stored.settings)
        else:
            self._tell_what_changes(stored, job)
            job = replace(job, id=stored.id)
        write_json(self.record, job.as_json())
        return job.id

    def clear(self) -> None:
        for stale in (self.summary, self.metrics):
            stale.unlink(missing_ok=True)
        if self.command == "evaluate":
            (self.path / "masks.jsonl").unlink(missing_ok=True)

    def _tell_what_changes(self, stored: Record, job: Record) -> None:
        if not self.holds_work:
            return
        if stored.fingerprints.get(TOKENS) != job.fingerprints.get(TOKENS):
            logger.warning(
                "This version of pretrain reads the run's text differently. The run goes on with "
                "the text as it is read now, and another part of it may be held out."
            )
        elif stored.notice:
            logger.info("%s", stored.notice)

    def _lock(self, until: ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            until.enter_context(FileLock(self.path / ".pretrain.lock", timeout=0))
        except Timeout:
            raise UserError(
                f"Another job is running in {self.path}. Wait for it, or set another run.dir."
            ) from None
        remove_leftovers(self.path, OWN_NAMES)
        remove_leftovers(self.checkpoints, CHECKPOINT_NAMES)


def list_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints in a folder, oldest first."""
    named = (path for path in folder.glob("step-*") if re.fullmatch(CHECKPOINT_NAMES, path.name))
    return sorted(named, key=lambda path: int(path.name.removeprefix("step-")))


def has_a_record(folder: Path) -> bool:
    """Return whether this is the folder of a job, of whichever command."""
    for name in (_RUN_RECORD, _JOB_RECORD):
        with suppress(OSError, ValueError, AttributeError):
            if (folder / name).stat().st_size < _LARGEST_RECORD:
                keys = read_json(folder / name).keys()
                if "format" in keys and keys & {"command", "fingerprints"}:
                    return True
    return False


def run_of_model(name: str) -> JobFolder | None:
    """Return the run that a path is the folder, the model or a checkpoint of."""
    path = Path(name).expanduser().absolute()
    for run in (JobFolder(each, "train") for each in (path, path.parent, path.parent.parent)):
        is_ours = path in (run.path, run.model) or path.parent == run.checkpoints
        if is_ours and run.record.exists():
            return run
    return None
