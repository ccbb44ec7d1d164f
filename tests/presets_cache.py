"""Hydra reads its own twenty files for each composition, which is a third of a small run's time."""

import pickle

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser

from pretrain.config.overrides import key_of
from pretrain.config.presets import CONFIG_FOLDER

_compose, _composed = hydra.compose, {}


def compose_presets_once(name, overrides, **options):
    """Stand in for `hydra.compose`, with each choice of bundled presets composed only once."""
    if any(key_of(each).startswith("hydra") for each in overrides):
        return _compose(name, overrides, **options)
    presets = [each for each in overrides if (CONFIG_FOLDER / key_of(each)).is_dir()]
    if (key := (name, *presets)) not in _composed:
        _composed[key] = pickle.dumps(_compose(name, presets, **options))
    config = pickle.loads(_composed[key])
    values = OverridesParser.create().parse_overrides([o for o in overrides if o not in presets])
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    return config
