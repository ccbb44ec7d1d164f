"""The model that is fine-tuned: a stock encoder with a task's head."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor, nn

from pretrain.arrays import Batch
from pretrain.finetune.dataset import Row, padded
from pretrain.finetune.kinds.base import Task
from pretrain.metrics import Metrics, Term
from pretrain.model.architectures import ARCHITECTURES, architecture_of
from pretrain.model.hf_io import load_config, load_with_head
from pretrain.runtime.distributed import score_on_all_ranks

_USUAL_DROPOUTS = ARCHITECTURES["bert"].dropouts


class TaskModel(nn.Module):
    def __init__(self, name: str, task: Task, dropout: float) -> None:
        super().__init__()
        config = load_config(name)
        architecture = architecture_of(config)
        rates = architecture.dropouts if architecture.transform else _USUAL_DROPOUTS
        config.update({rate: dropout for rate in rates if hasattr(config, rate)})
        config.id2label = dict(enumerate(task.labels))
        config.label2id = {label: index for index, label in enumerate(task.labels)}
        config.problem_type = task.problem_type
        # A head that the model has already is kept, if it is of the right size.
        options = {"config": config, "ignore_mismatched_sizes": True}
        self.stock: Any = load_with_head(task.head, "an encoder", name, **options)[0]
        self.terms = [Term("loss", "labels")]
        self._task, self._logits = task, task.logits_of(self.stock)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self._task.loss(self._logits(batch).float(), batch["labels"])}

    def score(self, rows: list[Row], pad_id: int, size: int, accelerator: Accelerator) -> Metrics:
        """On the rows of the task's validation examples. Every rank must call this."""

        def predict(numbers: Sequence[int]) -> Iterator[list[Any]]:
            for first in range(0, len(numbers), size):
                part = numbers[first : first + size]
                batch = padded([rows[number] for number in part], pad_id)
                with accelerator.autocast():
                    logits = self._logits(send_to_device(batch, accelerator.device))
                yield [
                    (number, [predictions[position] for position in rows[number].scored_positions])
                    for number, predictions in zip(
                        part, self._task.predictions(logits), strict=True
                    )
                ]

        by_length = sorted(range(len(rows)), key=lambda number: len(rows[number].input_ids))
        by_row = sorted(score_on_all_ranks(self, accelerator, by_length, predict, []))
        flat = (prediction for _, predictions in by_row for prediction in predictions)
        return self._task.scores([[*islice(flat, len(e.labels))] for e in self._task.validation])
