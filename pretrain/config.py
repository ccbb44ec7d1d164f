"""From Hydra's composed config to checked settings."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from pretrain.files import digest
from pretrain.masking.strategy import Strategy, refuse_unused_sources
from pretrain.presets import CONFIG_FOLDER
from pretrain.settings import (
    FillSettings,
    GenerateSettings,
    InspectSettings,
    TrainSettings,
    result_settings,
)

ConfigStore.instance().store(name="train_schema", node=TrainSettings)
ConfigStore.instance().store(name="inspect_schema", node=InspectSettings)
ConfigStore.instance().store(name="fill_schema", node=FillSettings)
ConfigStore.instance().store(name="generate_schema", node=GenerateSettings)

_RATE_FOR_A_TRAINED_MODEL = 5e-5


def _learning_rate(preset: float, _root_: DictConfig) -> float:
    """A preset's rate is for a new model under token masking. It would wreck a trained one."""
    if _root_.model.from_pretrained:
        return _RATE_FOR_A_TRAINED_MODEL
    # These are slow to leave the unigram loss, and UniLM far slower at the full rate.
    return preset / 2 if _root_.objective.name in ("mlm_sbo", "unilm") else preset


OmegaConf.register_new_resolver("learning_rate", _learning_rate, replace=True)


def checked_settings(config: DictConfig, schema: type) -> Any:
    """Merging into the schema again catches the misspelt keys that `+` lets through."""
    if schema is InspectSettings and config.strategies:
        # The changes to masking are meant for these presets, and may not suit the default one.
        config = _with_masking(config.strategies[0])
    return _checked(config, schema)


def _checked(config: DictConfig, schema: type) -> Any:
    plain = OmegaConf.to_container(config)
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), plain))


def inspected_strategies(settings: InspectSettings) -> dict[str, Strategy]:
    """Each preset that was listed, under the rest of the command line; or the one chosen."""
    strategies = {
        name: _checked(_with_masking(name), InspectSettings).masking for name in settings.strategies
    } or {masking_name(): settings.masking}
    refuse_unused_sources(strategies.values())
    return strategies


def masking_name() -> str:
    return str(HydraConfig.get().runtime.choices.get("masking") or "masking")


def _with_masking(name: str) -> DictConfig:
    typed = HydraConfig.get().overrides.task
    others = [override for override in typed if not override.startswith("masking=")]
    return compose("inspect", [*others, f"masking={name}"])


def name_run(settings: TrainSettings, config: DictConfig) -> None:
    """From the settings and not the clock, so that all ranks and restarts agree on the folder."""
    hydra, run = HydraConfig.get(), settings.run
    choices = hydra.runtime.choices
    run.name = run.name or str(choices.get("experiment") or choices.get("masking") or "run")
    folder = f"{run.name.replace('/', '-')}-{digest(result_settings(settings))[:8]}"
    if not run.dir:
        run.dir = str(Path("runs", folder))
    elif hydra.mode == RunMode.MULTIRUN and not _varies_by_job(config):
        run.dir = str(Path(run.dir, folder))


def _varies_by_job(config: DictConfig) -> bool:
    sweep = OmegaConf.load(Path(HydraConfig.get().sweep.dir, "multirun.yaml"))
    swept = any(
        override.lstrip("+").startswith("run.dir=") and "','" in override
        for override in sweep.hydra.overrides.task
    )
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
    close = same_ending or difflib.get_close_matches(key, names + groups, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "--help lists them all."
    return f"There is no setting {key}. {hint}"
