"""Choosing the recipe of a command that names none."""

import logging
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, read_write

from pretrain.cli.config import name_run, typed_keys
from pretrain.cli.variants import checked_settings, models_without_a_recipe
from pretrain.files import names_no_recipe
from pretrain.settings.train import CLASSIC, ModelSettings

_DEFAULT = "transfer"
_RECORDS = {"train": "run.json", "compare": "job.json"}

logger = logging.getLogger(__name__)


def settings_with_recipe(command: str, config: DictConfig, schema: type) -> Any:
    """It is `classic` unless all models are new BERTs, and for a folder from before recipes."""
    hydra = HydraConfig.get()
    if "recipe" in typed_keys() or hydra.runtime.choices.get("recipe") != _DEFAULT:
        return named_settings(command, config, schema)
    untuned = any(map(_is_untuned, models_without_a_recipe(config)))
    if untuned or _may_be_stored(config):
        typed: Any = hydra.overrides.task
        with read_write(typed):
            typed.append(f"recipe={CLASSIC}")  # as if typed, so that each entry gets it too
            # A command that deletes a setting of the default recipe cannot be an old one.
            with nullcontext() if untuned else suppress(HydraException):
                settings = named_settings(command, compose(hydra.job.config_name, [*typed]), schema)
                if untuned:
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
