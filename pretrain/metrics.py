"""`metrics.jsonl`: one JSON object for each logged step."""

import json
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

from pretrain.files import write_text

Metrics = dict[str, float]


def read_metrics(path: Path) -> Iterator[Metrics]:
    if path.exists():
        with path.open(encoding="utf-8") as file:
            # A line without its end was cut short by a kill.
            yield from (json.loads(line) for line in file if line.endswith("\n"))


def append_metrics(path: Path, metrics: Metrics) -> None:
    # JSON has no infinity, which is what the gradient norm is when fp16 overflows.
    finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(finite) + "\n")


def rewind_metrics(path: Path, resumed_step: int) -> None:
    """Forget the steps that the run is about to take again."""
    kept = (row for row in read_metrics(path) if resumed_step and row["step"] <= resumed_step)
    write_text(path, "".join(json.dumps(row) + "\n" for row in kept))


@dataclass(frozen=True)
class Tally:
    # In the order in which the model returns them.
    loss: float = 0.0
    correct: float = 0.0
    pair_loss: float = 0.0
    pair_correct: float = 0.0
    boundary_loss: float = 0.0
    boundary_correct: float = 0.0
    # In the order of `Counts`.
    targets: float = 0.0
    pairs: float = 0.0
    boundary_targets: float = 0.0
    negative_pairs: float = 0.0
    content_tokens: float = 0.0
    tokens: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean_loss(self) -> float:
        return self.loss / max(1.0, self.targets)

    @property
    def accuracy(self) -> float:
        return self.correct / max(1.0, self.targets)

    @property
    def of_heads(self) -> dict[str, float]:
        """The means of the heads that had anything to predict."""
        means = {}
        if self.pairs:
            means["pair_loss"] = self.pair_loss / self.pairs
            means["pair_accuracy"] = self.pair_correct / self.pairs
            means["pair_negative_share"] = self.negative_pairs / self.pairs
        if self.boundary_targets:
            means["boundary_loss"] = self.boundary_loss / self.boundary_targets
            means["boundary_accuracy"] = self.boundary_correct / self.boundary_targets
        return means

    @property
    def mask_rate(self) -> float:
        return self.targets / self.content_tokens

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


@dataclass
class Progress:
    """All that a checkpoint needs beyond the weights and the optimiser."""

    step: int = 0
    total: Tally = Tally()
    unlogged: Tally = Tally()  # since the last line of metrics.jsonl
    initial_loss: float | None = None  # held-out, before the first step
