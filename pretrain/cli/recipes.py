"""Choosing the recipe of a command that names none, and recognising the first release's folders."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, read_write

from pretrain.config.compose import name_run, typed_keys
from pretrain.config.train import CLASSIC, ModelSettings
from pretrain.config.variants import checked_settings, models_without_a_recipe
from pretrain.files import names_no_recipe

_DEFAULT = "transfer"
_RECORDS = {"train": "run.json", "compare": "job.json"}

logger = logging.getLogger(__name__)


def settings_with_recipe(command: str, config: DictConfig, schema: type) -> Any:
    """It is `classic` unless all models are new BERTs, and for a folder from before recipes."""
    hydra = HydraConfig.get()
    typed, recipe = list(hydra.overrides.task), hydra.runtime.choices.get("recipe")
    is_open = recipe == _DEFAULT and "recipe" not in typed_keys()
    classic = [*typed, f"recipe={CLASSIC}"] if is_open else typed

    def as_if_typed(overrides: list[str]) -> Any:
        _set_typed(overrides)
        return named_settings(command, compose(hydra.job.config_name, overrides), schema)

    if (is_open or recipe == CLASSIC) and _may_be_stored(config):
        # A command that deletes a setting of the default recipe cannot be an old one.
        with suppress(HydraException):
            settings = as_if_typed([*classic, *_scored_as_then(command)])
            if names_no_recipe(Path(settings.run.dir, _RECORDS[command]).expanduser()):
                logger.info(
                    "%s was made before there were recipes, so it goes on as recipe=%s, and reads "
                    "its text as it did then.",
                    *(settings.run.dir, CLASSIC),
                )
                return settings
        _set_typed(typed)
    if is_open and any(map(_is_untuned, models_without_a_recipe(config))):
        return as_if_typed(classic)
    return named_settings(command, config, schema)


def _scored_as_then(command: str) -> list[str]:
    """So that a stored comparison's fine-tunes are enough for its report, unless more are typed."""
    then = {"epochs": 3, "batch_size": 32, "repeats": 1, "few_labels": "null", "probe": False}
    untyped = (name for name in then if f"finetune.{name}" not in typed_keys())
    return [f"finetune.{name}={then[name]}" for name in untyped if command == "compare"]


def named_settings(command: str, config: DictConfig, schema: type) -> Any:
    settings = checked_settings(config, schema)
    name_run(command, settings, config)
    return settings


def _set_typed(overrides: list[str]) -> None:
    """Each entry of a comparison is composed from these."""
    typed: Any = HydraConfig.get().overrides.task
    with read_write(typed):
        typed.clear()
        typed.extend(overrides)


def _is_untuned(model: Any) -> bool:
    """The default recipe was made for a new BERT. Under Muon, a new ModernBERT starts slowly."""
    return bool(model.from_pretrained) or model.architecture != ModelSettings.architecture


def _may_be_stored(config: DictConfig) -> bool:
    return Path(config.run.dir or "runs").expanduser().exists()
