"""The entries of a comparison: the command line composed again for each one that it lists."""

import re
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra

from pretrain.config.commands import CompareSettings
from pretrain.config.compose import Composition, search_path
from pretrain.config.effects import refuse_unused
from pretrain.config.overrides import for_hydra, key_of, words_of
from pretrain.config.train import TrainSettings
from pretrain.errors import UserError, require
from pretrain.runs.record import Record
from pretrain.settings import Role, values_of

# A later call may change these, and still finds the comparison's folder and its finished runs.
ADDED_LATER = re.compile(r"experiments|seeds|task|finetune|train\.learning_rate")
_OF_THE_COMPARISON = re.compile(r"(experiments|seeds|tasks?|finetune|jobs|wandb)\b")
# With another text or vocabulary, losses could not be compared.
_OF_THE_TEXT = re.compile(
    r"data\b(?!\.max_length|\.weights)|tokenizer\b|model\.from_pretrained|train\.eval_rows"
)
_OF_EACH_ENTRY = re.compile(r"seed|task|run\.|masking\.|objective\.name|train\.learning_rate")
_RATE, _RATES = "train.learning_rate", "learning_rates"  # the latter is stored, by entry
_HOW_TO_LIST_A_MODEL = (
    " To list a model as a reference, write its path or its Hub id alone, with a slash, as in "
    "./mine or google-bert/bert-base-chinese."
)


@dataclass(frozen=True)
class Entries:
    shared: CompareSettings  # as the baseline has them
    # The entries to pretrain, by name. The `seed` of each is added to the comparison's seeds.
    experiments: dict[str, TrainSettings]
    references: dict[str, str]  # the models to fine-tune as they are, by name
    record: Record


def compared_entries(command_line: Composition) -> Entries:
    listed = command_line.composed["experiments"]  # a folder stores only their names
    require(
        listed and isinstance(listed, list),
        "compare needs something to compare, with the baseline first: "
        "pretrain compare 'experiments=[ngram,roberta,spanbert]'",
    )
    require("seed" not in command_line.typed, "compare takes several seeds, as in 'seeds=[0,1,2]'.")
    require(
        not _reference(listed[0]),
        f"The first entry is the baseline, and must be pretrained here. List {listed[0]!r} later.",
    )
    names = list(map(_name, listed))
    for name in names:
        require(names.count(name) == 1, f"experiments lists {name} twice.")
    references = {_name(entry): model for entry in listed if (model := _reference(entry))}
    entries = {_name(entry): entry for entry in listed if not _reference(entry)}
    compositions = [
        _with_stored_rate(_composed(command_line, each), each).with_chosen_recipe()
        for each in entries.values()
    ]
    settings: list[CompareSettings] = [each.settings() for each in compositions]
    refuse_unused(command_line, settings)
    for composition, own in zip(compositions, settings, strict=True):
        its_own = composition.typed_directly - command_line.typed_directly
        in_presets = composition.typed_in_presets - command_line.typed_in_presets
        refuse_unused(
            replace(composition, typed_directly=its_own, typed_in_presets=in_presets), [own]
        )
    experiments = dict(zip(entries, map(_for_one_run, settings), strict=True))
    _check_alike(experiments, entries)
    run = replace(settings[0].run, name=command_line.composed["run"]["name"])
    record = _record(command_line, compositions, settings, list(entries.values()))
    return Entries(replace(settings[0], run=run), experiments, references, record)


def _name(entry: str) -> str:
    words = words_of(entry)
    labels = [word.partition("=")[2].strip("'\"") for word in words if key_of(word) == "run.name"]
    return labels[0] if labels else _reference(entry) or " ".join(words)


def _reference(entry: str) -> str | None:
    """Return the Hub id or the path that the entry names. No preset has a slash in its name."""
    first, *others = words_of(entry) or [""]
    first = first.strip("'\"")
    if not (first.startswith(("/", "./", "../", "~/")) or "/" in first.partition("=")[0]):
        return None
    require(
        len(others) <= 1 and all(key_of(word) == "run.name" for word in others),
        f"In {entry!r}, {first} is a model to fine-tune as it is, and takes only a run.name. To "
        "pretrain it further, set model.from_pretrained outside the list.",
    )
    return first


def _composed(command_line: Composition, entry: str) -> Composition:
    own = for_hydra(
        "compare",
        [word if "=" in word else _preset(word, command_line) for word in words_of(entry)],
    )
    keys = list(map(key_of, own))
    for key in keys:
        require(
            keys.count(key) == 1,
            f"{entry!r} chooses its {key} twice. Put a comma between entries, and change an "
            "experiment's masking as in 'bert masking=ngram'.",
        )
        is_shared = _OF_THE_COMPARISON.match(key) or _OF_THE_TEXT.match(key)
        require(
            not is_shared and key not in ("train.dry_run", "run.dir"),
            f"{entry!r} sets {key}, which all experiments share. Set it outside experiments=[...]."
            + (_HOW_TO_LIST_A_MODEL if key == "model.from_pretrained" else ""),
        )
    return command_line.changed(own)


def _preset(name: str, command_line: Composition) -> str:
    """Return the override for an experiment of this name, or else for a masking preset."""
    known, loader = [], GlobalHydra.instance().config_loader()
    for group in ("experiment", "masking"):
        known += loader.get_group_options(group, overrides=search_path(command_line.overrides))
        if name in known:
            return f"{group}={name}"
    close = get_close_matches(name.lower(), known, n=1) or dict.fromkeys(known)
    may_be_a_model = len(close) > 1 or Path(name).is_dir()
    raise UserError(
        f"There is no experiment or masking {name!r}. Try {', '.join(close)}."
        + (_HOW_TO_LIST_A_MODEL if may_be_a_model else "")
    )


def _with_stored_rate(composition: Composition, entry: str) -> Composition:
    """Give an entry the default learning rate that it had when it was first listed here."""
    rates = composition.stored.get(_RATES, {})
    rate = rates.get(_without_label(entry), rates.get(_name(entry)))
    return (
        composition
        if rate is None
        else replace(composition, stored={**composition.stored, _RATE: rate})
    )


def _without_label(entry: str) -> str:
    return " ".join(word for word in words_of(entry) if key_of(word) != "run.name")


def _for_one_run(settings: CompareSettings) -> TrainSettings:
    masking = settings.masking
    require(
        not masking.selection.startswith("__main__."),
        f"compare runs in new processes, which cannot see {masking.selection}. Put the rule in a "
        "module of its own.",
    )
    values = {group.name: getattr(settings, group.name) for group in fields(TrainSettings)}
    # A source may be meant for only some of the entries.
    unused: dict[str, Any] = {key.removeprefix("masking."): None for key in masking.unused()}
    values["masking"] = replace(masking, **unused)
    return TrainSettings(**values)


def _check_alike(experiments: dict[str, TrainSettings], entries: dict[str, str]) -> None:
    """Refuse entries that are the same, or that a preset has given another text."""
    values = {name: values_of(own, Role.RESULT, Role.LOCATION) for name, own in experiments.items()}
    baseline = next(iter(values.values()))
    for name, own in values.items():
        first = next(other for other in values if values[other] == own)
        require(
            first == name,
            f"{first} and {name} have the same settings. Settings outside experiments=[...] apply "
            f"to all of them. For other seeds, write '{entries[name]} seed=100'.",
        )
        for key in filter(_OF_THE_TEXT.match, own.keys() & baseline.keys()):
            require(
                own[key] == baseline[key],
                f"{name!r} has another {key} than the baseline, and all experiments must share it.",
            )


def _record(
    command_line: Composition,
    compositions: list[Composition],
    settings: list[CompareSettings],
    entries: list[str],
) -> Record:
    """Record what the entries share. Each run stores its own whole settings."""
    records = [Record.of("compare", each, {}) for each in settings]
    shared = dict(command_line.stored)
    for key in records[0].settings:
        values = [
            record.settings.get(key)
            for record, composition in zip(records, compositions, strict=True)
            if not any(
                f"{k}.".startswith(f"{key}.") for k in composition.typed - command_line.typed
            )
        ]
        # What a later call may change is stored only as a default, which that call then keeps.
        is_for_this_call = ADDED_LATER.match(key) and key in command_line.typed
        is_common = values and all(value == values[0] for value in values)
        follows_the_recipe = key == "train.start_share" and key not in command_line.typed
        if is_common and not (is_for_this_call or follows_the_recipe or _OF_EACH_ENTRY.match(key)):
            shared[key] = values[0]
    fixed = tuple(key for key in records[0].fixed if key in shared and not ADDED_LATER.match(key))
    rates = shared.get(_RATES, {}) | {
        _without_label(entry): own.train.learning_rate
        for entry, composition, own in zip(entries, compositions, settings, strict=True)
        if _RATE not in composition.typed
    }
    listed = {"experiments": list(map(_name, entries)), _RATES: rates}
    return Record("compare", shared | listed, {}, fixed=fixed)
