"""A linear probe: how much of a task a frozen encoder's last hidden states already hold."""

from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from pretrain.model.inference import Row, mean_over_windows
from pretrain.tasks.linear import fitted_examples, linear_logits
from pretrain.tasks.model import TaskModel

_MOST_STATES = 50_000


def probe_predictions(
    model: TaskModel, tokenizer: Any, length: int, size: int, accelerator: Accelerator
) -> list[list[Any]]:
    """Fit a linear model to the frozen encoder's states, and predict the validation examples."""
    task, examples = model.task, fitted_examples(model.task, _MOST_STATES)
    model.to(accelerator.device).eval()
    train, scored = (
        _states(model, list(task.encode(each, tokenizer, length)), tokenizer, size, accelerator)
        for each in (examples, task.validation)
    )
    scaler = StandardScaler().fit(train)
    train, scored = scaler.transform(train), scaler.transform(scored)
    classifier = LogisticRegression(C=0.1, max_iter=300)
    logits = linear_logits(task, examples, train, scored, classifier)
    return task.by_example(task.validation, logits)


@torch.no_grad()
def _states(
    model: TaskModel, rows: list[Row], tokenizer: Any, size: int, accelerator: Accelerator
) -> NDArray[np.float32]:
    found = {}
    for numbers, batch in model.batching(size).batches(
        rows, tokenizer.pad_token_id, accelerator.device
    ):
        del batch["labels"]
        with accelerator.autocast():
            states = model.hf_model.base_model(**batch)[0]
        for number, own in zip(numbers, states.float().cpu().numpy(), strict=True):
            found[number] = model.task.pooled(own, rows[number])
    return mean_over_windows(rows, (found[number] for number in range(len(rows))))
