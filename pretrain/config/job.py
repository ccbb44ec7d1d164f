"""Resolving a composed command line into the job that will run, with its folder."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pretrain.config.commands import SCHEMAS
from pretrain.config.compose import PRETRAINING_COMMANDS, Composition
from pretrain.config.durations import seconds_in
from pretrain.config.effects import refuse_unused
from pretrain.config.entries import ADDED_LATER, Entries, compared_entries
from pretrain.config.train import TrainSettings
from pretrain.errors import require
from pretrain.files import digest
from pretrain.masking.strategy import Strategy
from pretrain.runs.folder import JobFolder, run_of_model
from pretrain.runs.migrate import point_to_unfinished_folders
from pretrain.runs.record import Record
from pretrain.runs.sweeps import sweep_run_id
from pretrain.settings import Role, Settings, declarations

S = TypeVar("S", bound=Settings)

# The commands that have a folder, each with the command whose record it holds.
_FOLDERS = {name: name for name in ("train", "evaluate", "finetune", "compare")}
_FOLDERS["prepare"] = "train"


@dataclass(frozen=True)
class Sweep:
    keys: Collection[str]  # the settings that it varies
    gives_folders: bool  # whether run.dir differs from job to job


@dataclass(frozen=True)
class Job(Generic[S]):
    settings: S
    typed: set[str]
    strategies: dict[str, Strategy] = field(default_factory=dict)  # by the names that reports show
    entries: Entries | None = None  # of a comparison
    started: float = 0.0  # by `time.perf_counter`, before torch was imported


def resolve(composition: Composition, sweep: Sweep | None = None) -> Job[Any]:
    """Return what will run. Every command, and `--cfg job`, gets its settings from here."""
    if composition.command not in _FOLDERS:
        return _job(composition)
    started = time.perf_counter()
    given = composition.value("run.dir")
    if given and (sweep is None or sweep.gives_folders):
        path = str(given)
    else:
        path = _new_folder(composition, sweep)
    folder = JobFolder(path, _FOLDERS[composition.command])
    stored = folder.stored() if folder.holds_work else None
    if stored:
        composition = replace(composition, stored=stored.settings)
    elif composition.command == "evaluate":
        composition = replace(composition, stored=_text_of_the_run(composition))
    job = _job(composition)
    if stored:
        _refuse_another_job(job, folder, stored)
    name = job.settings.run.name or _name(composition)
    if not (given or folder.path.exists()):
        point_to_unfinished_folders(folder.path, name)
    run = replace(job.settings.run, name=name, dir=path)
    return replace(job, settings=replace(job.settings, run=run), started=started)


def _job(composition: Composition) -> Job[Any]:
    if composition.command == "compare":
        entries = compared_entries(composition)
        return Job(entries.shared, composition.typed, entries=entries)
    if composition.command not in PRETRAINING_COMMANDS:
        settings = composition.settings()
        refuse_unused(composition, [settings])
        return Job(settings, composition.typed)
    composition = composition.with_chosen_recipe()
    label = composition.presets.get("masking", "masking")
    if not any(key.startswith("masking.") for key in composition.typed_in_presets):
        label = composition.stored.get("run.name", label)
    listed = composition.value("strategies") if composition.command == "inspect" else []
    # Changes to the masking are meant for the listed presets, and may not suit the default one.
    variants = {
        name: composition.changed([f"masking={name}"]).with_chosen_recipe().settings()
        for name in listed
    }
    variants = variants or {label: composition.settings()}
    refuse_unused(composition, list(variants.values()))
    strategies = {name: each.masking for name, each in variants.items()}
    return Job(next(iter(variants.values())), composition.typed, strategies)


def _refuse_another_job(job: Job[Any], folder: JobFolder, stored: Record) -> None:
    """Compare the settings at once. The files are compared when they have been read."""
    record = job.entries.record if job.entries else Record.of(folder.command, job.settings, {})
    folder.refuse(record.changed_settings(stored))
    if isinstance(job.settings, TrainSettings) and job.settings.masking.has_own_rule:
        rule = job.settings.masking.selection
        require(
            job.entries or "masking.selection" in job.typed,
            f"The run in {folder.path} selects its targets with {rule}, and code is never imported "
            f"on a folder's word. To allow it, add masking.selection={rule}.",
        )


def _text_of_the_run(composition: Composition) -> dict[str, Any]:
    """Return the data settings of the evaluated model's run, unless another text is named."""
    name, typed = composition.value("model.from_pretrained"), composition.value("data.train")
    stored = run.stored() if name and (run := run_of_model(str(name))) else None
    settings = stored.settings if stored else {}
    is_the_runs = (
        not typed or Path(str(typed)).resolve() == Path(str(settings.get("data.train"))).resolve()
    )
    if composition.value("data.validation") or not is_the_runs:
        return {}
    unread = ("data.weights", "data.mine_from", "data.general")
    return {k: v for k, v in settings.items() if k.startswith("data.") and k not in unread}


def _name(composition: Composition) -> str:
    if _FOLDERS[composition.command] != "train":
        return composition.command
    return composition.presets.get("experiment") or composition.presets.get("masking") or "run"


def _new_folder(composition: Composition, sweep: Sweep | None) -> str:
    """Name a folder by what was typed, so that ranks, restarts and later versions agree on it."""
    declared = declarations(SCHEMAS[composition.command])
    # A run may resume with other speed settings, but a sweep over one asks for a run with each.
    swept = [key for key in sweep.keys if not key.startswith("run.")] if sweep else []
    typed = {
        key: composition.value(key)
        for key in composition.typed
        if key in swept or key not in declared or declared[key].role in (Role.RESULT, Role.LOCATION)
    }
    if typed.get("train.max_time"):
        typed["train.max_time"] = seconds_in(str(typed["train.max_time"]))
    if composition.command == "compare" and not sweep:
        # More entries, seeds or tasks must find the finished runs.
        typed = {key: value for key, value in typed.items() if not ADDED_LATER.match(key)}
    name = str(composition.value("run.name") or _name(composition)).replace("/", "-")
    folder = f"{name}-{digest(typed)[:8]}"
    if parent := composition.value("run.dir"):
        return str(Path(str(parent), folder))
    # An agent may try the same settings again, and that run needs its own metrics.
    return str(Path("runs", f"{folder}-{run_id}" if (run_id := sweep_run_id()) else folder))
