"""Upgrading what earlier releases stored. No other module knows that there were any.

Format 1 recorded only the settings that differed from its defaults, and a run also wrote its whole
settings to `config.yaml`. The first release to use it had no recipes, and fewer settings.

A record is upgraded in memory whenever it is read. A job that claims the folder first copies the
old record aside, and then replaces it in one step, so a kill at any moment leaves a folder that
opens. When a new setting changes results, add its old behaviour to `_BEFORE_THEY_EXISTED`.
"""

import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pretrain.files import atomic_file, read_json, write_json
from pretrain.ownership import ModelFolder, ledger_of
from pretrain.runs.record import (
    GIVEN_VOCABULARY,
    RECORD_FORMAT,
    TOKENS,
    TRAINING_TEXT,
    UNKNOWN,
    Record,
    model_fingerprint_name,
)

_TASK_BEFORE = {
    "task.holdout": "random",
    "task.max_windows": 1,
    "task.label_names": False,
    "task.division": "auto",
    **dict.fromkeys(["task.metric", "task.positive_label", "task.folds", "task.spans_field"]),
    **dict.fromkeys(["task.unlabelled", "task.teacher"]),
}
# The values that a run had in effect, if it was stored before the setting existed. The settings
# for a table's header are absent on purpose: a misread file may need them typed in order to go on.
_BEFORE_THEY_EXISTED: dict[str, dict[str, Any]] = {
    "evaluate": {"data.holdout": "random", "data.documents": "blocks", "data.pair_field": None},
    "finetune": _TASK_BEFORE
    | {"train.rule": "short", "train.adversarial": None, "train.shared_tokens": 0.0},
    "compare": _TASK_BEFORE
    | {
        "finetune.rule": "short",
        "finetune.adversarial": None,
        "train.head_learning_rate": None,
        "train.start_share": 0.0,
        "train.sampled_softmax": 0,
        "finetune.shared_tokens": 0.0,
        "objective.shared_tokens": 0.0,
        "data.pair_field": None,
    },
    "train": {
        "data.holdout": "random",
        "data.pair_field": None,
        "data.strip_html": False,
        "data.skip_bad_records": 0,
        "tokenizer.lowercase": None,
        "tokenizer.replace": False,
        "objective.auxiliary": {},
        "objective.options": {},
        "objective.shared_tokens": 0.0,
        "recipe.name": "classic",
        "model.embeddings_from": None,
        "train.head_learning_rate": None,
        "train.start_share": 0.0,
        "train.sampled_softmax": 0,
        "train.epochs": None,
        "train.max_time": None,
        "train.optimiser": "adamw",
        "train.fast_math": False,
    },
}
# A folder's own recipe may be typed again, and must not bring in what it has gained since.
ADDED_TO_RECIPES = {"train.sampled_softmax"}
_DELETED = ("data.legacy_reading", "data.in_order", "tokenizer.lossless")
_OF_ONE_CALL = re.compile(
    r"run\.(dir|metric)|.*\.(workers|trust_remote_code)"
    r"|train\.(stop_after|extend_to|dry_run|micro_batch_size|timeout_seconds)"
)
_MODELS = ("model.from_pretrained", "model.embeddings_from", "masking.tagger", "masking.embeddings")

_EXPORTED = re.compile(r"(model|heads)\.safetensors|(config|tokenizer|tokenizer_config)\.json")
_FINETUNE_DEFAULTS = {
    "seed": 0,
    "model.dropout": 0.1,
    "tokenizer.lowercase": None,
    "task.kind": "auto",
    "task.format": "auto",
    "task.encoding": "utf-8",
    "task.columns": None,
    "task.header_line": None,
    "task.skip_bad_records": 0,
    "task.text_field": "text",
    "task.pair_field": "text_pair",
    "task.label_field": "label",
    "task.tokens_field": "tokens",
    "task.tags_field": "tags",
    "task.max_length": None,
    "train.epochs": 3,
    "train.steps": None,
    "train.batch_size": 32,
    "train.learning_rate": None,
    "train.warmup_share": 0.1,
    "train.weight_decay": 0.01,
}
_COMPARED_TUNING = {"learning_rate": None, "warmup_share": 0.1, "weight_decay": 0.01}
_WITH_RECIPES = {
    "epochs": None,
    "batch_size": None,
    "repeats": None,
    "few_labels": 200,
    "probe": True,
}
_BEFORE_RECIPES = {"epochs": 3, "batch_size": 32, "repeats": 1, "few_labels": None, "probe": False}
_OTHER_MASKS = (
    "Phrases, entities and sentences are now found in another way than when this run began, so "
    "its remaining steps may get other masks."
)

logger = logging.getLogger(__name__)


def upgraded_record(found: dict[str, Any], folder: Path) -> Record:
    """Return the content of a folder's `run.json` or `job.json` as a record of today."""
    command = found.get("command", "train")
    if found["format"] == RECORD_FORMAT:
        # A comparison leaves out the settings in which its entries differ.
        absent = {} if command == "compare" else _BEFORE_THEY_EXISTED.get(command, {})
        return Record(command, absent | found["settings"], dict(found["fingerprints"]), found["id"])
    if command == "train":
        return _run(found, folder)
    if command == "compare":
        return _comparison(found, folder)
    # Any other job recorded its fingerprints among its settings.
    identity = found["identity"]
    are_files = re.compile(r"the |model\.from_pretrained|task\.(train|validation|test)").match
    settings = {key: value for key, value in identity.items() if not are_files(key)}
    fingerprints = {key: value for key, value in identity.items() if are_files(key)}
    if isinstance(fingerprints.get("model.from_pretrained"), str):  # a Hub id
        fingerprints.setdefault(model_fingerprint_name("model.from_pretrained"), UNKNOWN)
    defaults = _FINETUNE_DEFAULTS if command == "finetune" else {}
    defaults = _BEFORE_THEY_EXISTED.get(command, {}) | defaults
    return Record(command, defaults | settings, _renamed(fingerprints), format=1)


def _run(found: dict[str, Any], folder: Path) -> Record:
    try:
        config = yaml.safe_load((folder / "config.yaml").read_text("utf-8"))
    except yaml.YAMLError as error:
        raise ValueError(error) from error
    stored = {"seed": config.pop("seed")}
    stored |= {f"{group}.{key}": config[group][key] for group in config for key in config[group]}
    settings = {
        key: value
        for key, value in (_BEFORE_THEY_EXISTED["train"] | stored).items()
        if key not in _DELETED and not _OF_ONE_CALL.fullmatch(key)
    }
    weights = settings["objective.auxiliary"]
    settings["objective.auxiliary"] = {loss: weight for loss, weight in weights.items() if weight}
    takes_lsa = settings["model.architecture"] == "bert" and not settings["model.embeddings_from"]
    if settings["model.initialisation"] == "lsa" and not takes_lsa:
        settings["model.initialisation"] = "local"
    if stored.get("data.legacy_reading", True) and settings["data.format"] == "auto":
        del settings["data.format"]  # so that a file which is now recognised can be read as text

    unknown = [model_fingerprint_name(key) for key in _MODELS if settings[key]]
    if settings["tokenizer.name"] or settings["model.from_pretrained"]:
        unknown.append(GIVEN_VOCABULARY)
    fingerprints = dict.fromkeys(unknown, UNKNOWN) | _renamed(found["fingerprints"])
    has_units = re.search("phrase|entity|collocation", str(settings["masking.unit"]))
    has_pairs = settings["objective.name"] in ("mlm_nsp", "mlm_sop", "unilm")
    was_serial = fingerprints.pop("data.in_order", "true") == "true"
    notice = _OTHER_MASKS if was_serial and (has_units or has_pairs) else None
    return Record("train", settings, fingerprints, found["id"], format=1, notice=notice)


def _renamed(fingerprints: dict[str, Any]) -> dict[str, Any]:
    return {
        TOKENS if name == "the tokenizer" else name: each for name, each in fingerprints.items()
    }


def _comparison(found: dict[str, Any], folder: Path) -> Record:
    """Record the settings that all of a comparison's runs have. It recorded none itself."""
    runs = [run.settings for run in _runs_in(folder)]
    settings = {
        key: value
        for key, value in (runs[0] if runs else {}).items()
        if not re.match(r"seed|run\.|masking\.|objective\.name|train\.learning_rate", key)
        and all(run.get(key) == value for run in runs)
    }
    tuning = _COMPARED_TUNING | (_WITH_RECIPES if "recipe" in found else _BEFORE_RECIPES)
    settings |= {f"finetune.{name}": value for name, value in tuning.items()}
    settings["experiments"] = [run["run.name"] for run in runs]
    # Adding an entry could lower the shared rate, so an entry's lowest rate is its latest.
    rates = sorted(((run["run.name"], run["train.learning_rate"]) for run in runs), reverse=True)
    settings["learning_rates"] = dict(rates)
    return Record("compare", _BEFORE_THEY_EXISTED["compare"] | settings, {}, format=1)


def _runs_in(comparison: Path) -> list[Record]:
    runs = []
    for path in sorted(comparison.glob("*/run.json")):
        with suppress(OSError, ValueError, KeyError):  # the run itself will say what is wrong
            runs.append(upgraded_record(read_json(path), path.parent))
    return runs


def implied_record(folder: Path, command: str) -> Record | None:
    """Return a record for a comparison's control, which had none, if it can only be this one's."""
    named = re.fullmatch(r"(no-(?:further-)?pretraining-seed(-?\d+)-)\w+", folder.name)
    if not (command == "control" and named and (folder / "model").exists()):
        return None
    runs = _runs_in(folder.parent)
    texts = {run.fingerprints[TRAINING_TEXT] for run in runs}
    if len(texts) != 1 or len(list(folder.parent.glob(f"{named[1]}*"))) > 1:
        return None
    shared = {k: v for k, v in runs[0].fingerprints.items() if not re.search(r"masking\.", k)}
    shape = {
        key: runs[0].settings[key]
        for key in ("model.layers", "model.width", "model.heads", "model.architecture")
        if all(run.settings.get(key, UNKNOWN) == runs[0].settings.get(key) for run in runs)
    }
    shared.pop(model_fingerprint_name("model.embeddings_from"), None)
    return Record(command, {"seed": int(named[2]), **shape}, shared)


def keep_old_record(stored: Record, record_file: Path) -> None:
    """Copy an old record aside before it is replaced, as `run.format-1.json` for example."""
    if stored.format == RECORD_FORMAT:
        return
    configs = [record_file.with_name("config.yaml")] if stored.command == "train" else []
    for path in (record_file, *configs):
        with atomic_file(path.with_suffix(f".format-{stored.format}{path.suffix}")) as partial:
            shutil.copyfile(path, partial)
    _write_model_ledger(record_file.parent)


def _write_model_ledger(folder: Path) -> None:
    """List the files of an old export as pretrain's own.

    The last step's checkpoint has their digests. Without it, they are known by their names. The
    model card counts as the user's, since nothing shows whether it was edited.
    """
    model = ModelFolder(folder / "model")
    if not model.path.is_dir():
        return
    try:
        last = folder / "checkpoints" / f"step-{read_json(folder / 'summary.json')['steps']}"
        digests = read_json(last / "progress.json")["files"]
        ledger = {name: [each] for name, each in digests.items() if (model.path / name).exists()}
    except (OSError, ValueError, KeyError, TypeError):
        ledger = {n: each for n, each in ledger_of(model.path).items() if _EXPORTED.fullmatch(n)}
    write_json(model.ledger, ledger)


def point_to_unfinished_folders(new: Path, name: str) -> None:
    """Say how to resume an old folder of the same name, which no command finds by itself now."""
    for record in sorted(new.parent.glob("*/*.json")):
        is_alike = re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{8}}", record.parent.name)
        if is_alike and record.name in ("run.json", "job.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                has_work = any(record.parent.glob("**/checkpoints/step-*"))
                is_unfinished = has_work and not record.with_name("summary.json").exists()
                if is_unfinished and read_json(record)["format"] < RECORD_FORMAT:
                    logger.warning(
                        "An earlier release left %s unfinished. To resume it instead of starting "
                        "anew, add run.dir=%s.",
                        *(record.parent, record.parent),
                    )


def upgraded_moments(moments: dict[str, Any], checkpoint_format: int) -> dict[str, Any]:
    """Return a checkpoint's optimiser state under today's parameter names."""
    if checkpoint_format > 1:
        return moments
    return {name.replace("stock.", "hf_model.", 1): value for name, value in moments.items()}


def as_first_named(task: dict[str, Any]) -> dict[str, Any]:
    """Return the task settings that name a probe's file, without those at their old behaviour."""
    old = _BEFORE_THEY_EXISTED["finetune"]
    return {name: each for name, each in task.items() if old.get(f"task.{name}", ...) != each}


def upgraded_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a finished run's summary with the keys that were added since it was written."""
    return summary | {"recipe": summary.get("recipe", "classic")}
