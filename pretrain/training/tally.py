"""Running totals over all ranks, from which the logged means are taken."""

from dataclasses import astuple, dataclass
from typing import Self


@dataclass(frozen=True)
class Tally:
    loss: float = 0.0
    correct: float = 0.0
    targets: float = 0.0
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
