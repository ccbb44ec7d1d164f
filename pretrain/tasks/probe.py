"""A linear probe: how much of a task a frozen encoder's last hidden states already hold."""

from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from pretrain.tasks.dataset import Row, padded
from pretrain.tasks.linear import fitted_examples, linear_predictions
from pretrain.tasks.model import TaskModel

_PENALTY = 10.0


def probe_predictions(
    model: TaskModel, tokenizer: Any, length: int, size: int, accelerator: Accelerator
) -> list[list[Any]]:
    """From the mean of a text's states, or from the state of a word's first token."""
    task, examples = model.task, fitted_examples(model.task)
    model.to(accelerator.device).eval()
    train, scored = (
        _states(model, list(task.encode(each, tokenizer, length)), tokenizer, size, accelerator)
        for each in (examples, task.validation)
    )
    scaler = StandardScaler().fit(train)
    return linear_predictions(
        task, examples, scaler.transform(train), scaler.transform(scored), _PENALTY
    )


@torch.no_grad()
def _states(
    model: TaskModel, rows: list[Row], tokenizer: Any, size: int, accelerator: Accelerator
) -> NDArray[np.float32]:
    size, found = model.rows_at_a_time(size), {}
    by_length = sorted(range(len(rows)), key=lambda number: len(rows[number].input_ids))
    for first in range(0, len(rows), size):
        part = by_length[first : first + size]
        batch = padded([rows[number] for number in part], tokenizer.pad_token_id)
        del batch["labels"]
        with accelerator.autocast():
            states = model.hf_model.base_model(**send_to_device(batch, accelerator.device))[0]
        for number, own in zip(part, states.float().cpu().numpy(), strict=True):
            row = rows[number]
            found[number] = (
                own[list(row.scored_positions)]
                if model.task.unit == "words"
                else own[: len(row.input_ids)].mean(axis=0, keepdims=True)
            )
    return np.concatenate([found[number] for number in range(len(rows))])
