"""The command line composed again, for each strategy that `inspect` or `compare` lists."""

import logging
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from pretrain.config.commands import CompareSettings, InspectSettings
from pretrain.config.compose import checked, key_of, masking_name, typed_keys
from pretrain.config.overrides import for_hydra, words_of
from pretrain.config.train import TrainSettings, result_settings
from pretrain.errors import UserError, require
from pretrain.masking.strategy import SOURCES, Strategy, refuse_unused_sources

_OF_THE_COMPARISON = ("experiments", "seeds", "task", "tasks", "finetune", "jobs", "wandb")
# With another text or vocabulary, losses could not be compared.
_ALWAYS_SHARED: tuple[str, ...] = (
    "data",
    "tokenizer",
    "model.from_pretrained",
    "train.eval_rows",
    "train.dry_run",
    "run.dir",
)
_ALWAYS_SHARED += _OF_THE_COMPARISON
_HOW_TO_LIST_A_MODEL = (
    " To list a model as a reference, write its path or its Hub id alone, with a slash, as in "
    "./mine or google-bert/bert-base-chinese."
)
_MAY_DIFFER = ("data.max_length", "data.weights")

logger = logging.getLogger(__name__)


def checked_settings(config: DictConfig, schema: type) -> Any:
    """Changes to masking are meant for the listed presets, and may not suit the default one."""
    if schema is InspectSettings and config.strategies:
        config = _with_masking(config.strategies[0])
    elif schema is CompareSettings and config.experiments:
        require(
            config.seed == 0 and "seed" not in typed_keys(),
            "compare takes several seeds, as in 'seeds=[0,1,2]'.",
        )
        require(
            not _reference(first := config.experiments[0]),
            f"The first entry is the baseline, and must be pretrained here. List {first!r} later.",
        )
        baseline = _with_entry(first)
        baseline.run = config.run
        config = baseline
    return checked(config, schema)


def inspected_strategies(settings: InspectSettings) -> dict[str, Strategy]:
    """Each preset that was listed, under the rest of the command line; or the one chosen."""
    strategies = {
        name: checked(_with_masking(name), InspectSettings).masking for name in settings.strategies
    } or {masking_name(): settings.masking}
    refuse_unused_sources(strategies.values())
    return strategies


def compared_experiments(settings: CompareSettings) -> dict[str, TrainSettings]:
    """By name. The `seed` of each is what it adds to the comparison's seeds."""
    entries = [entry for entry in settings.experiments if not _reference(entry)]
    configs = list(map(_with_entry, entries))
    _share_learning_rates(configs)
    composed = [checked(config, CompareSettings) for config in configs]
    refuse_unused_sources([each.masking for each in composed])
    experiments: dict[str, TrainSettings] = {}
    for entry, each in zip(entries, composed, strict=True):
        require(
            not each.masking.selection.startswith("__main__."),
            f"compare runs in new processes, which cannot see {each.masking.selection}. Put the "
            "rule in a module of its own.",
        )
        unused = {source: None for source in SOURCES if not each.masking.uses(source)}
        values = {setting.name: getattr(each, setting.name) for setting in fields(TrainSettings)}
        values["masking"] = replace(each.masking, **unused)
        own = TrainSettings(**values)
        _refuse_another_text(entry, own, settings)
        name = each.run.name if "run.name=" in entry else " ".join(words_of(entry))
        require(name not in experiments, f"experiments lists {name} twice.")
        for other, theirs in experiments.items():
            require(
                result_settings(own) != result_settings(theirs),
                f"{other} and {name} have the same settings. Settings outside experiments=[...] "
                f"apply to all of them. For other seeds, write '{entry} seed=100'.",
            )
        experiments[name] = own
    return experiments


def reference_models(settings: CompareSettings) -> dict[str, str]:
    """By name: the entries that are models, to be fine-tuned as they are."""
    references: dict[str, str] = {}
    for entry in settings.experiments:
        if model := _reference(entry):
            _, *others = words_of(entry)
            require(
                len(others) <= 1 and all(key_of(word) == "run.name" for word in others),
                f"In {entry!r}, {model} is a model to fine-tune as it is, and takes only a "
                "run.name. To pretrain it further, set model.from_pretrained outside the list.",
            )
            name = others[0].partition("=")[2].strip("'\"") if others else model
            require(name not in references, f"experiments lists {name} twice.")
            references[name] = model
    return references


def _reference(entry: str) -> str | None:
    """A Hub id or a path. No preset has a slash in its name."""
    first = next(iter(words_of(entry)), "").strip("'\"")
    is_path = first.startswith(("/", "./", "../", "~/"))
    return first if is_path or "/" in first.partition("=")[0] else None


def models_without_a_recipe(config: DictConfig) -> list[DictConfig]:
    """The command's model, or those of the listed experiments that name no recipe themselves."""
    if not config.get("experiments"):
        return [config.model]
    entries = (entry for entry in config.experiments if not _reference(entry))
    unnamed = (entry for entry in entries if "recipe" not in map(key_of, words_of(entry)))
    return [_with_entry(entry).model for entry in unnamed]


def _typed() -> list[str]:
    return list(HydraConfig.get().overrides.task)


def _with_masking(name: str) -> DictConfig:
    others = [override for override in _typed() if not override.startswith("masking=")]
    return compose("inspect", [*others, f"masking={name}"])


def _with_entry(entry: str) -> DictConfig:
    own = for_hydra("compare", [word if "=" in word else _preset(word) for word in words_of(entry)])
    keys = list(map(key_of, own))
    for key in keys:
        require(
            keys.count(key) == 1,
            f"{entry!r} chooses its {key} twice. Put a comma between entries, and change an "
            "experiment's masking as in 'bert masking=ngram'.",
        )
        require(
            not _is_shared(key),
            f"{entry!r} sets {key}, which all experiments share. Set it outside experiments=[...]."
            + _HOW_TO_LIST_A_MODEL * (key == "model.from_pretrained"),
        )
    return compose("compare", [*(each for each in _typed() if key_of(each) not in keys), *own])


def _is_shared(key: str) -> bool:
    return key not in _MAY_DIFFER and any(f"{key}.".startswith(f"{s}.") for s in _ALWAYS_SHARED)


def _preset(name: str) -> str:
    """An experiment, or else a masking preset."""
    known = []
    for group in ("experiment", "masking"):
        known += GlobalHydra.instance().config_loader().get_group_options(group)
        if name in known:
            return f"{group}={name}"
    close = get_close_matches(name.lower(), known, n=1) or dict.fromkeys(known)
    raise UserError(
        f"There is no experiment or masking {name!r}. Try {', '.join(close)}."
        + _HOW_TO_LIST_A_MODEL * (len(close) > 1 or Path(name).is_dir())
    )


def _share_learning_rates(configs: list[DictConfig]) -> None:
    """The default rate follows the masking, and its effect would be taken for the masking's."""
    by_preset: dict[str, list[DictConfig]] = {}
    for config in configs:
        if OmegaConf.is_interpolation(config.train, "learning_rate"):
            unresolved = cast(dict[str, str], OmegaConf.to_container(config.train))
            by_preset.setdefault(unresolved["learning_rate"], []).append(config)
    for alike in by_preset.values():
        lowest, *others = sorted({config.train.learning_rate for config in alike})
        if others:
            logger.info(
                "These experiments share the lowest of their default learning rates, %g. To fix "
                "the rate whatever is listed, set train.learning_rate.",
                lowest,
            )
        for config in alike:
            config.train.learning_rate = lowest


def _refuse_another_text(entry: str, own: TrainSettings, baseline: TrainSettings) -> None:
    """An experiment's file can set what an entry may not."""
    ours, theirs = result_settings(own), result_settings(baseline)
    for key in filter(_is_shared, ours | theirs):
        require(
            key.startswith(_OF_THE_COMPARISON) or ours.get(key) == theirs.get(key),
            f"{entry!r} has another {key} than the baseline, and all experiments must share it.",
        )
