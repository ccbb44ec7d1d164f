"""Checkpoints: the model, with the optimiser's state and the job's progress."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from pretrain.errors import require
from pretrain.files import (
    atomic_folder,
    digest,
    file_digest,
    read_json,
    remove_folder,
    remove_leftovers,
    write_json,
)
from pretrain.metrics import Totals
from pretrain.ownership import holds_users_files
from pretrain.runs.folder import CHECKPOINT_NAMES, JobFolder, list_checkpoints
from pretrain.runs.migrate import upgraded_moments
from pretrain.training.trainer import Trainer

CHECKPOINT_FORMAT = 2
_STATE, _MOMENTS = "progress.json", "optimiser.safetensors"

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that a checkpoint needs beyond the weights and the optimiser."""

    step: int = 0
    total: Totals = field(default_factory=Totals)
    unlogged: Totals = field(default_factory=Totals)  # since the last line of metrics.jsonl
    initial_loss: float | None = None  # held-out, before the first step
    # The schedule's own lists, if it is timed or extended.
    plans: list[list[int]] = field(default_factory=list)
    extensions: list[int] = field(default_factory=list)


def folder_with_tokenizer(run: JobFolder) -> Path | None:
    """Return the newest checkpoint whose tokenizer is undamaged, or else the run's model."""
    for checkpoint in reversed(list_checkpoints(run.checkpoints)):
        if _damage(checkpoint, with_weights=False) is None:
            return checkpoint
    return run.model if run.model.exists() else None


def best_checkpoint(folder: Path) -> Path | None:
    losses = {}
    for checkpoint in list_checkpoints(folder):
        with suppress(OSError, ValueError, KeyError, TypeError):  # damaged, or not scored
            losses[checkpoint] = float(read_json(checkpoint / _STATE)["held_out_loss"])
    return min(losses, key=losses.__getitem__, default=None)


def newest_sound_checkpoint(folder: Path) -> Path | None:
    """Return the newest undamaged checkpoint. Newer ones are set aside, and not deleted."""
    for checkpoint in reversed(list_checkpoints(folder)):
        if (damage := _damage(checkpoint)) is None:
            return checkpoint
        names = (checkpoint.with_suffix(f".damaged{n or ''}") for n in count())
        aside = next(name for name in names if not name.exists())
        checkpoint.rename(aside)
        logger.warning(
            "%s is damaged (%s). It is set aside as %s, and its steps are taken again.",
            checkpoint,
            damage,
            aside.name,
        )
    return None


def unfinished_extension(folder: Path, finished: int) -> tuple[int, int] | None:
    """Return an extension's current and last step, if a checkpoint is later than the summary."""
    with suppress(IndexError, OSError, ValueError, KeyError, TypeError):
        state = read_json(list_checkpoints(folder)[-1] / _STATE)
        if state["step"] > finished:
            return state["step"], state["extensions"][-1]
    return None


def _damage(checkpoint: Path, with_weights: bool = True) -> str | None:
    try:
        state = read_json(checkpoint / _STATE)
        version = int(state["format"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return f"{_STATE} cannot be read"
    require(
        version <= CHECKPOINT_FORMAT,
        f"{checkpoint} was written by a newer pretrain (format {version}). Upgrade it.",
    )
    if state.pop("digest", None) != digest(state):
        return f"{_STATE} has changed"
    for name, expected in state["files"].items():
        if name.endswith(".safetensors") and not with_weights:
            continue
        if not (checkpoint / name).is_file() or file_digest(checkpoint / name) != expected:
            return f"{name} is missing or has changed"
    return None


def save_checkpoint(
    folder: Path,
    trainer: Trainer,
    save_model: Callable[[Path], None],
    progress: Progress,
    held_out_loss: float | None,
) -> None:
    """Write a checkpoint, and remove all others but the newest few and the best."""
    require(
        math.isfinite(held_out_loss or 0)
        and all(parameter.isfinite().all() for parameter in trainer.model.parameters()),
        f"The weights or the loss are not finite at step {progress.step}. Lower the "
        "learning rate. Earlier checkpoints are untouched.",
    )
    scaler = trainer.accelerator.scaler
    with atomic_folder(folder / f"step-{progress.step}") as partial:
        save_model(partial)
        moments = {
            f"{name}/{kind}": tensor
            for name, parameter in trainer.model.named_parameters()
            for kind, tensor in trainer.optimiser.state.get(parameter, {}).items()
        }
        save_file(moments, partial / _MOMENTS)
        state = {
            "format": CHECKPOINT_FORMAT,
            **vars(progress),
            "held_out_loss": held_out_loss,
            "loss_scaler": scaler.state_dict() if scaler else None,
            "files": {path.name: file_digest(path) for path in sorted(partial.iterdir())},
        }
        write_json(partial / _STATE, state | {"digest": digest(state)})
    best = best_checkpoint(folder)
    for old in list_checkpoints(folder)[: -trainer.settings.keep_checkpoints]:
        if old != best:
            _remove_checkpoint(old)


def remove_checkpoints(folder: Path) -> None:
    """Remove all checkpoints in a folder, and the folder too if nothing else is in it."""
    remove_leftovers(folder, CHECKPOINT_NAMES)
    for checkpoint in list_checkpoints(folder):
        _remove_checkpoint(checkpoint)
    with suppress(OSError):
        folder.rmdir()


def _remove_checkpoint(checkpoint: Path) -> None:
    """Remove a checkpoint, unless the user has added or edited a file in it."""
    try:
        written = {name: [each] for name, each in read_json(checkpoint / _STATE)["files"].items()}
    except (OSError, ValueError, KeyError, TypeError):
        return
    if not holds_users_files(checkpoint, written | {_STATE: [file_digest(checkpoint / _STATE)]}):
        remove_folder(checkpoint)


def load_checkpoint(checkpoint: Path, trainer: Trainer) -> Progress:
    require(
        checkpoint.is_dir(),
        f"Rank {trainer.accelerator.process_index} cannot see {checkpoint}. To resume on several "
        "machines, run.dir must be on a file system that they share.",
    )
    state = read_json(checkpoint / _STATE)
    trainer.model.restore(checkpoint)
    moments = upgraded_moments(load_file(checkpoint / _MOMENTS), state["format"])
    _load_moments(trainer.optimiser, moments)
    if trainer.accelerator.scaler and state["loss_scaler"]:
        trainer.accelerator.scaler.load_state_dict(state["loss_scaler"])
    totals = Totals(state["total"]), Totals(state["unlogged"])
    schedule = state.get("plans", []), state.get("extensions", [])
    logger.info("Resuming from step %d (%s)", state["step"], checkpoint)
    return Progress(state["step"], *totals, state["initial_loss"], *schedule)


def _load_moments(optimiser: Any, moments: dict[str, torch.Tensor]) -> None:
    state = optimiser.state_dict()
    numbers = {
        name: number
        for group in state["param_groups"]
        for name, number in zip(group["param_names"], group["params"], strict=True)
    }
    for entry, tensor in moments.items():
        name, kind = entry.split("/")
        state["state"].setdefault(numbers[name], {})[kind] = tensor.clone()
    optimiser.load_state_dict(state)
