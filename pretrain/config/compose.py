"""From Hydra's composed config to checked settings."""

import difflib
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from pretrain.config import commands
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.config.train import CLASSIC, TrainSettings, result_settings
from pretrain.files import digest
from pretrain.runs.sweeps import sweep_run_id

SCHEMAS: dict[str, type] = {
    "train": TrainSettings,
    "prepare": TrainSettings,
    "inspect": commands.InspectSettings,
    "evaluate": commands.EvaluateSettings,
    "fill": commands.FillSettings,
    "generate": commands.GenerateSettings,
    "finetune": commands.FinetuneSettings,
    "predict": commands.PredictSettings,
    "compare": commands.CompareSettings,
    "cache": commands.CacheSettings,
}
COMMAND_LINE = ContextVar[list[str]]("command line")  # of the whole sweep, if there is one
STARTED = ContextVar[float]("started")  # when the job began, before it imported torch
_RATE_FOR_A_TRAINED_MODEL = 5e-5
_SHARED = re.compile(
    r"data\.|tokenizer\.|model\.|train\.(steps|epochs|max_time|optimiser)|objective\.auxiliary"
)
_LISTED = re.compile(r"experiments|seeds|task|finetune|train\.learning_rate")


def _learning_rate(preset: float, _root_: DictConfig) -> float:
    """A preset's rate is for a new model under token masking. It would wreck a trained one."""
    if _root_.model.from_pretrained:
        return _RATE_FOR_A_TRAINED_MODEL
    # Where a target's neighbours are mostly hidden too, the full rate stalls at the unigram loss.
    from pretrain.objectives.base import objective_named

    in_view = objective_named(_root_.objective.name).sees_neighbours
    return preset if in_view and _root_.masking.unit == "token" else float(f"{preset / 3:.2g}")


def store_schemas() -> None:
    """And the resolver that the presets use."""
    for command, schema in SCHEMAS.items():
        ConfigStore.instance().store(name=f"{command}_schema", node=schema)
    OmegaConf.register_new_resolver("learning_rate", _learning_rate, replace=True)


def checked(config: DictConfig, schema: type) -> Any:
    """Merging into the schema again catches the misspelt keys that `+` lets through."""
    plain = OmegaConf.to_container(config)
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), plain))
    if isinstance(settings, TrainSettings):
        from pretrain.training.build import check_choices  # only now, since it loads torch

        check_choices(settings)
    return settings


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def typed_keys() -> set[str]:
    return set(map(key_of, HydraConfig.get().overrides.task))


def seconds_since_start() -> float:
    return time.perf_counter() - STARTED.get(time.perf_counter())


def masking_name() -> str:
    return str(HydraConfig.get().runtime.choices.get("masking") or "masking")


def name_run(command: str, settings: Any, config: DictConfig) -> None:
    """From the settings and not the clock, so that all ranks and restarts agree on the folder."""
    hydra, run, identity = HydraConfig.get(), settings.run, result_settings(settings)
    choices, name = hydra.runtime.choices, command
    if type(settings) is TrainSettings:
        name = choices.get("experiment") or choices.get("masking") or "run"
    elif command == "compare" and hydra.mode != RunMode.MULTIRUN:
        # So that more experiments, seeds or tasks find the finished runs.
        identity = {
            key: value
            for key, value in identity.items()
            if _SHARED.match(key) or (key in typed_keys() and not _LISTED.match(key))
        }
        identity |= {key: choices[key] for key in ("masking", "objective") if key in typed_keys()}
        if settings.recipe.name != CLASSIC:
            identity["recipe"] = settings.recipe.name
    if hydra.mode == RunMode.MULTIRUN and (varied := _swept(settings)):
        identity["swept"] = varied
    run.name = run.name or name
    folder = f"{run.name.replace('/', '-')}-{digest(identity)[:8]}"
    if not run.dir:
        # An agent may try the same settings again, and that run needs its own metrics.
        run.dir = str(Path("runs", folder + (f"-{given}" if (given := sweep_run_id()) else "")))
    elif hydra.mode == RunMode.MULTIRUN and not _varies_by_job(config):
        run.dir = str(Path(run.dir, folder))


def _swept(settings: Any) -> list[str]:
    """A run may resume with other operational settings, but a sweep asks for a run with each.

    A list's first value keeps the folder that it has outside a sweep.
    """
    hydra, parser = HydraConfig.get(), OverridesParser.create()
    given = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
    given += (each for each in COMMAND_LINE.get() if "=" in each and not each.startswith("-"))
    firsts = {
        each.key_or_group: each.is_choice_sweep() and next(each.sweep_string_iterator())
        for each in parser.parse_overrides(given)
        if each.is_sweep_override()
    }
    own = {key_of(each): each.partition("=")[2] for each in hydra.overrides.task}
    return [
        f"{key}={own[key]}"
        for key in sorted(firsts.keys() & own.keys() & set(_operational(type(settings))))
        if own[key] != firsts[key] and not key.startswith("run.")
    ]


def _operational(schema: Any) -> Iterator[str]:
    for group in fields(schema):
        for setting in fields(group.type) if is_dataclass(group.type) else ():
            if setting.metadata.get("operational"):
                yield f"{group.name}.{setting.name}"


def _varies_by_job(config: DictConfig) -> bool:
    swept = any(key_of(each) == "run.dir" and "','" in each for each in COMMAND_LINE.get())
    return swept or OmegaConf.is_interpolation(config.run, "dir")


def explain(error: BaseException, schema: type) -> str:
    """Hydra's and OmegaConf's errors in the user's terms, without their advice to add a `+`."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OmegaConfBaseException):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        if match := re.match(r"Could not override '([\w./]+)'", str(error)):
            return _unknown(match[1], schema)
        return str(error).partition("Config search path:")[0].strip()
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        typed = re.match(r"Could not override '([\w.]+)'", str(error))
        return _unknown(typed[1] if typed else str(cause.full_key), schema)
    reason = str(cause).partition("\n")[0]
    return f"{cause.full_key}: {reason}" if cause.full_key else f"{error}: {reason}"


def setting_names(schema: Any, prefix: str = "") -> Iterator[str]:
    for setting in fields(schema):
        if is_dataclass(setting.type):
            yield from setting_names(setting.type, f"{prefix}{setting.name}.")
        else:
            yield prefix + setting.name


def _unknown(key: str, schema: type) -> str:
    names = list(setting_names(schema))
    same_ending = [name for name in names if name.endswith("." + key.rpartition(".")[2])]
    groups = [folder.name for folder in CONFIG_FOLDER.iterdir() if folder.is_dir()]
    others = [name for name in names + groups if name != key]  # another command may have it
    close = same_ending or difflib.get_close_matches(key, others, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "--help lists them all."
    return f"There is no setting {key}. {hint}"
