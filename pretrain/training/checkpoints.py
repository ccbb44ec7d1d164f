"""Checkpoints: a Hugging Face model folder, with the optimiser's state and the run's progress."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from pretrain.errors import UserError, require
from pretrain.files import atomic_folder, read_json, remove_folder, write_json
from pretrain.model.saved import load_model, save_model
from pretrain.training.learner import Learner
from pretrain.training.tally import Progress, Tally

CHECKPOINT_FORMAT = 1


def list_checkpoints(folder: Path) -> dict[int, Path]:
    """By step, oldest first. One that was cut short lacks the file that is written last."""
    found = {}
    for state in folder.glob("step-*/progress.json"):
        if match := re.fullmatch(r"step-(\d+)", state.parent.name):
            found[int(match[1])] = state.parent
    return dict(sorted(found.items()))


def save_checkpoint(
    folder: Path, learner: Learner, tokenizer: Any, progress: Progress, keep: int
) -> None:
    scaler = learner.accelerator.scaler
    with atomic_folder(folder / f"step-{progress.step}") as partial:
        save_model(partial, learner.model.stock, tokenizer)
        moments = {
            f"{name}/{kind}": tensor
            for name, parameter in learner.model.stock.named_parameters()
            for kind, tensor in learner.optimiser.state.get(parameter, {}).items()
        }
        save_file(moments, partial / "optimiser.safetensors")
        write_json(
            partial / "progress.json",
            {
                "format": CHECKPOINT_FORMAT,
                **asdict(progress),
                "loss_scaler": scaler.state_dict() if scaler else None,
            },
        )
    for old in list(list_checkpoints(folder).values())[:-keep]:
        remove_folder(old)


def load_checkpoint(checkpoint: Path, learner: Learner) -> Progress:
    try:
        state = read_json(checkpoint / "progress.json")
        moments = load_file(checkpoint / "optimiser.safetensors")
        weights = load_model(str(checkpoint)).state_dict()
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"{checkpoint} is damaged. Delete it to resume from the one before. ({error})"
        ) from error
    require(
        state["format"] <= CHECKPOINT_FORMAT,
        f"{checkpoint} was written by a newer pretrain (format {state['format']}). Upgrade it.",
    )
    learner.model.stock.load_state_dict(weights)
    _load_moments(learner.optimiser, moments)
    if learner.accelerator.scaler and state["loss_scaler"]:
        learner.accelerator.scaler.load_state_dict(state["loss_scaler"])
    return Progress(state["step"], Tally(**state["total"]), Tally(**state["unlogged"]))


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
