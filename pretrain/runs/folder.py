"""A job's folder: who may write to it, and whether it holds this job or another."""

import re
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pretrain.config.train import CLASSIC, TrainSettings, result_settings
from pretrain.errors import UserError, require
from pretrain.files import names_no_recipe, read_json, remove_leftovers, write_json, write_text
from pretrain.masking.strategy import FILE_SOURCES
from pretrain.model.version import ModelVersion
from pretrain.runs.sweeps import new_run_id

RUN_FORMAT = 1
# These are compared by content instead, so that files can move between a stop and a resume.
_LOCATIONS: tuple[str, ...] = ("data.train", "data.validation", "data.exclude", "tokenizer.name")
_LOCATIONS += ("data.mine_from", "tokenizer.new_words", "train.schedule_from")
_LOCATIONS += tuple(f"masking.{source}" for source in FILE_SOURCES)
# Each setting that names a model, with its fingerprint's name. The first release stored none.
MODELS = {
    "model.from_pretrained": "the starting model (model.from_pretrained)",
    "model.embeddings_from": "the starting model (model.embeddings_from)",
    "masking.tagger": "the model in masking.tagger",
    "masking.embeddings": "the model in masking.embeddings",
}

JOB_FORMAT = 1
_OUTPUTS = ("summary.json", "metrics.jsonl", "masks.jsonl", "results.json", "report.html", "model")


class JobFolder(ABC):
    """`record` names the file that says which job the folder holds."""

    def __init__(self, path: str | Path, record: str) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / record
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"  # written last
        self.model = self.path / "model"

    @abstractmethod
    def refuse_foreign_files(self) -> None: ...

    def _lock(self, until: ExitStack) -> None:
        """The start of every claim: become the only writer, and clear up after a killed one."""
        self.refuse_foreign_files()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            until.enter_context(FileLock(self.path / ".lock", timeout=0))
        except Timeout:
            raise UserError(
                f"Another job is running in {self.path}. Wait for it, or set another run.dir."
            ) from None
        remove_leftovers(self.path)

    def _write_record(self, record: dict[str, Any], recipe: str | None) -> None:
        """A record from before there were recipes names none, and stays so while it is classic."""
        unnamed = recipe is None or (recipe == CLASSIC and names_no_recipe(self.record))
        write_json(self.record, record if unnamed else record | {"recipe": recipe})

    def _check_format(self, found: int, newest: int) -> None:
        require(
            found <= newest,
            f"{self.path} was written by a newer pretrain (format {found}). Upgrade it.",
        )


class RunFolder(JobFolder):
    """Of `train`, which resumes."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "run.json")
        self.config = self.path / "config.yaml"
        self.curves = self.path / "curves.png"
        self.masks = self.path / "masking.html"
        self.checkpoints = self.path / "checkpoints"

    @property
    def run_id(self) -> str:
        return str(read_json(self.record)["id"])

    @property
    def finished(self) -> bool:
        return self.summary.exists() and self.model.exists()

    def claim(
        self, settings: TrainSettings, fingerprints: dict[str, str | None], until: ExitStack
    ) -> None:
        self._lock(until)
        remove_leftovers(self.checkpoints)
        record = {
            "format": RUN_FORMAT,
            "id": new_run_id(),
            "settings": portable_settings(settings),
            "fingerprints": fingerprints,
        }
        if list_checkpoints(self.checkpoints) or self.model.exists():
            self._refuse_another_run(record, settings.recipe.name)
        elif not self.record.exists() or _differences(self._stored(), record):
            self._write_record(record, settings.recipe.name)
        if not self.finished:
            config = yaml.safe_dump(asdict(settings), sort_keys=False, allow_unicode=True)
            write_text(self.config, config)

    def _stored(self) -> Any:
        try:
            return read_json(self.record)
        except ValueError:
            raise UserError(
                f"{self.record} is damaged, so this run cannot be recognised. To go on from its "
                "weights, give a checkpoint to model.from_pretrained, with another run.dir."
            ) from None

    def refuse_foreign_files(self) -> None:
        if not self.record.exists():
            outputs = (self.config, self.metrics, self.summary, self.curves, self.masks)
            for output in (*outputs, self.checkpoints, self.model):
                require(
                    not output.exists(),
                    f"{self.path} is not a run folder, and a run would overwrite its "
                    f"{output.name}. Set another run.dir.",
                )

    def _refuse_another_run(self, record: dict[str, Any], recipe: str) -> None:
        stored = self._stored()
        self._check_format(stored["format"], RUN_FORMAT)
        differences = _differences(stored, record)
        if differences and (then := stored.get("recipe", CLASSIC)) != recipe:
            differences.insert(0, f"the recipe was {then} and is now {recipe}")
        require(
            not differences,
            f"{self.path} holds a different run:\n"
            + "".join(f"  {difference}\n" for difference in differences)
            + "Undo the change to resume that run, or set another run.dir to start a new one.",
        )


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    named = (path for path in folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name))
    return sorted(named, key=lambda path: int(path.name.removeprefix("step-")))


def portable_settings(settings: TrainSettings) -> dict[str, Any]:
    changed = result_settings(settings)
    return {name: value for name, value in changed.items() if name not in _LOCATIONS}


def model_entries(model: ModelVersion) -> dict[str, object]:
    """For the identity of a job that reads `model.from_pretrained`."""
    setting = "model.from_pretrained"
    return {setting: model.identity} | ({} if model.files else {MODELS[setting]: model.fingerprint})


def models_of(settings: TrainSettings) -> dict[str, ModelVersion]:
    """Those that a run reads, by their fingerprints' names."""
    named = {title: attrgetter(setting)(settings) for setting, title in MODELS.items()}
    return {title: ModelVersion(name) for title, name in named.items() if name}


def _differences(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    then, now = stored["settings"], current["settings"]
    return [
        f"{name} was {then.get(name, 'the default')} and is now {now.get(name, 'the default')}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ] + [
        f"{name} has changed" for name in _changed(stored["fingerprints"], current["fingerprints"])
    ]


def _changed(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    compared = (name for name in then | now if name in then or name not in MODELS.values())
    return [name for name in compared if then.get(name) != now.get(name)]


class ResultFolder(JobFolder):
    """Of `evaluate`, `finetune` or `compare`, which start again."""

    def __init__(self, path: str | Path, command: str) -> None:
        super().__init__(path, "job.json")
        self.masks, self._command = self.path / "masks.jsonl", command
        self.run_id = new_run_id()

    def claim(
        self, identity: dict[str, Any], until: ExitStack, recipe: str | None = None
    ) -> dict[str, Any] | None:
        """Lock the folder. Returns the summary, if the job with this identity has finished."""
        self._lock(until)
        stored = self._stored()
        changed = _changed(stored.get("identity", {}), identity)
        if stored and not changed and self.summary.exists():
            summary: dict[str, Any] = read_json(self.summary)
            return summary
        require(
            not (changed and self.model.exists()),
            f"{self.path} holds a model that was made with another "
            f"{', '.join(name.removeprefix('the ') for name in changed)}. Set another run.dir.",
        )
        self.clear()
        record = {"format": JOB_FORMAT, "command": self._command, "identity": identity}
        self._write_record(record, recipe)
        return None

    def has_finished(self, identity: dict[str, Any]) -> bool:
        """A job whose identity includes this."""
        return (
            self.summary.exists() and identity.items() <= self._stored().get("identity", {}).items()
        )

    def clear(self) -> None:
        for stale in (self.summary, self.metrics, self.masks):
            stale.unlink(missing_ok=True)

    def refuse_foreign_files(self) -> None:
        stored = self._stored()
        for name in () if stored else (*_OUTPUTS, "run.json", self.record.name):
            require(
                not (self.path / name).exists(),
                f"{self.path} has a {name} that {self._command} did not write. "
                "Set another run.dir.",
            )
        self._check_format(stored.get("format", 0), JOB_FORMAT)

    def _stored(self) -> dict[str, Any]:
        """Empty unless this command wrote it."""
        try:
            stored: dict[str, Any] = read_json(self.record)
            return stored if stored["command"] == self._command else {}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
