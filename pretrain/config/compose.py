"""Composing a command's settings from its defaults, its presets and what was typed."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from pretrain.config.commands import SCHEMAS
from pretrain.config.overrides import key_of
from pretrain.errors import require
from pretrain.runs.migrate import ADDED_TO_RECIPES
from pretrain.settings import Role, declarations, defaults_of, set_value, validated

PRETRAINING_COMMANDS = ("train", "prepare", "inspect", "compare")
_PRESET_RATE = "default_learning_rate"  # a model preset's key, which is no setting
_CLASSIC_RATE = 5e-5  # for a trained model
_ABSENT = object()


def store_defaults(command: str) -> None:
    """Register a command's default values with Hydra, as the base of its config."""
    extra = {_PRESET_RATE: None} if command in PRETRAINING_COMMANDS else {}
    ConfigStore.instance().store("declared_defaults", defaults_of(SCHEMAS[command]) | extra)


@dataclass(frozen=True)
class Composition:
    command: str
    overrides: list[str]  # in Hydra's grammar
    composed: dict[str, Any]  # the nested values that Hydra makes of them
    presets: dict[str, str]  # the chosen one of each group
    typed_directly: set[str]
    typed_in_presets: set[str]  # the settings in the presets that were typed
    starts_a_sweep: bool
    stored: Mapping[str, Any] = field(default_factory=dict)  # these replace what was not typed
    is_only_printed: bool = False

    @property
    def typed(self) -> set[str]:
        return self.typed_directly | self.typed_in_presets

    def changed(self, overrides: list[str]) -> "Composition":
        """Compose again with more overrides, which replace any that have the same keys."""
        kept = [each for each in self.overrides if key_of(each) not in map(key_of, overrides)]
        return replace(
            compose(self.command, [*kept, *overrides]),
            stored=self.stored,
            is_only_printed=self.is_only_printed,
        )

    def value(self, key: str) -> Any:
        """Return a setting's value before it is checked, or None if it has been deleted."""
        value = _value_at(self._values(), key)
        return None if value is _ABSENT else value

    def settings(self) -> Any:
        """Return the checked settings, with the defaults that follow from others filled in."""
        values = self._values()
        if self.command not in PRETRAINING_COMMANDS:
            return validated(SCHEMAS[self.command], values)
        self._fill_in(values)
        settings: Any = validated(SCHEMAS[self.command], values)
        if self.is_only_printed and not settings.objective.options:
            return settings
        from pretrain.training.build import with_checked_choices  # only now, since it loads torch

        return with_checked_choices(settings)

    def _values(self) -> dict[str, Any]:
        declared, typed = declarations(SCHEMAS[self.command]), self.typed
        if any(key.startswith("masking.") for key in self.typed_in_presets):
            # A masking preset also means the defaults of the settings that it does not name.
            results = (key for key, each in declared.items() if each.role is Role.RESULT)
            typed |= {key for key in results if key.startswith("masking.")}
        recipe = _value_at(self.composed, "recipe.name")
        if self.stored.get("recipe.name", recipe) == recipe:
            typed -= ADDED_TO_RECIPES - self.typed_directly
        values = copy.deepcopy(self.composed)
        for key in self.stored.keys() & declared.keys():
            set_value(values, key, copy.deepcopy(self.stored[key]))
        for key in sorted(typed):
            if (value := _value_at(self.composed, key)) is not _ABSENT:
                set_value(values, key, copy.deepcopy(value))
        return values

    def _fill_in(self, values: dict[str, Any]) -> None:
        preset_rate, model = values.pop(_PRESET_RATE, None), values["model"]
        if model.get("from_pretrained") and values["train"].get("start_share") is None:
            has_new_words = values["tokenizer"].get("new_words")  # which have no start to keep
            is_averaged = values["recipe"].get("name") == "transfer" and not has_new_words
            values["train"]["start_share"] = (
                self._for_a_trained_model.start_share if is_averaged else 0.0
            )
        if values["train"].get("learning_rate") is None:
            values["train"]["learning_rate"] = self._learning_rate(preset_rate, values)
        if model.get("initialisation") == "lsa" and model.get("embeddings_from"):
            require(
                "model.initialisation" not in self.typed_directly,
                "model.initialisation=lsa would have no effect: model.embeddings_from takes its "
                "place. Leave it out.",
            )
            model["initialisation"] = "local"

    def _learning_rate(self, preset_rate: float | None, values: dict[str, Any]) -> float | None:
        """Return the default rate. A preset's is for a new model."""
        if values["model"].get("from_pretrained"):
            is_classic = values["recipe"].get("name") == "classic"
            # The average with the start undoes a part of each step, so the steps may be longer.
            factor = 2 if values["train"]["start_share"] else 1
            if is_classic:
                return _CLASSIC_RATE
            return float(factor * self._for_a_trained_model.learning_rate)
        # Where a target's neighbours are mostly hidden too, AdamW stalls at the unigram loss at
        # the full rate. Muon does not stall on words and spans, and is untuned for UniLM.
        hides_neighbours = values["masking"].get("unit") != "token"
        stalls = hides_neighbours and values["train"].get("optimiser") != "muon"
        if preset_rate and (stalls or values["objective"].get("name") == "unilm"):
            return float(f"{preset_rate / 3:.2g}")
        return preset_rate

    def with_chosen_recipe(self) -> "Composition":
        """Settle `recipe=auto` as a default, which a stored run's settings still outrank."""
        if self.presets.get("recipe") != "auto" or not self.value("model.from_pretrained"):
            return self
        chosen = self.changed([f"recipe={self._for_a_trained_model.recipe}"])
        return replace(self, composed=chosen.composed, presets=chosen.presets)

    @cached_property
    def _for_a_trained_model(self) -> Any:
        from pretrain.training.continuing import defaults_for  # only now, since it loads torch

        name, is_trusted = (
            self.value("model.from_pretrained"),
            self.value("model.trust_remote_code"),
        )
        return defaults_for(str(name), not self.value("tokenizer.replace"), is_trusted is True)


def compose(command: str, overrides: list[str]) -> Composition:
    """Compose a command line. Hydra must be initialised."""
    config = hydra.compose(command, overrides, return_hydra_config=True)
    presets = {group: name for group, name in config.hydra.runtime.choices.items() if name}
    starts_a_sweep = "MULTIRUN" in str(config.hydra.mode)
    if not HydraConfig.initialized():  # for interpolations such as ${hydra:job.name}
        HydraConfig.instance().set_config(config)
    chosen = [each for each in overrides if key_of(each) in presets and "hydra" not in key_of(each)]
    direct = {key_of(each) for each in overrides if not key_of(each).startswith("hydra")}
    in_presets = set[str]()
    if chosen and command in PRETRAINING_COMMANDS:
        held = _plain(
            hydra.compose("typed_presets", [*chosen, *search_path(overrides)]), resolve=False
        )
        keys = declarations(SCHEMAS[command])
        in_presets = {key for key in keys if _value_at(held, key) is not _ABSENT}
    values = _plain(OmegaConf.masked_copy(config, [k for k in map(str, config) if k != "hydra"]))
    return Composition(
        command,
        overrides,
        values,
        presets,
        direct - {*presets, "sweep"},
        in_presets,
        starts_a_sweep,
    )


def search_path(overrides: list[str]) -> list[str]:
    return [each for each in overrides if key_of(each) == "hydra.searchpath"]


def _plain(config: Any, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=resolve))


def _value_at(nested: Any, key: str) -> Any:
    for name in key.split("."):
        nested = nested.get(name, _ABSENT) if isinstance(nested, dict) else _ABSENT
    return nested
