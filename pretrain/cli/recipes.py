"""Choosing the recipe of a command that names none."""

import logging
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, read_write

from pretrain.cli.config import name_run, typed_keys
from pretrain.cli.variants import checked_settings
from pretrain.files import names_no_recipe
from pretrain.settings.train import CLASSIC, ModelSettings

_DEFAULT = "transfer"
_RECORDS = {"train": "run.json", "compare": "job.json"}

logger = logging.getLogger(__name__)


def settings_with_recipe(command: str, config: DictConfig, schema: type) -> Any:
    """It is `classic` unless the model is a new BERT, and for a folder from before recipes."""
    hydra = HydraConfig.get()
    unnamed = "recipe" not in typed_keys() and hydra.runtime.choices.get("recipe") == _DEFAULT
    if unnamed and (_is_untuned(config.model) or _may_be_stored(config)):
        typed: Any = hydra.overrides.task
        with read_write(typed):
            typed.append(f"recipe={CLASSIC}")  # as if typed, so that each entry gets it too
            settings = named_settings(command, compose(hydra.job.config_name, [*typed]), schema)
            if _is_untuned(settings.model):
                return settings
            if names_no_recipe(Path(settings.run.dir, _RECORDS[command]).expanduser()):
                logger.info(
                    "%s was made before there were recipes, so it goes on as recipe=%s.",
                    *(settings.run.dir, CLASSIC),
                )
                return settings
            typed.pop()
    return named_settings(command, config, schema)


def named_settings(command: str, config: DictConfig, schema: type) -> Any:
    settings = checked_settings(config, schema)
    name_run(command, settings, config)
    return settings


def _is_untuned(model: Any) -> bool:
    """The default recipe was made for a new BERT. Under Muon, a new ModernBERT starts slowly."""
    return bool(model.from_pretrained) or model.architecture != ModelSettings.architecture


def _may_be_stored(config: DictConfig) -> bool:
    return Path(config.run.dir or "runs").expanduser().exists()
