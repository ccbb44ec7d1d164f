"""Named sums, the metrics made of them, and `metrics.jsonl`, which has a line a logged step."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pretrain.files import write_text

Metrics = dict[str, float]


class Totals(dict[str, float]):
    """Sums and counts by name, which add up over batches and ranks. A missing one is 0."""

    def __missing__(self, name: str) -> float:
        return 0.0

    def __add__(self, other: Mapping[str, float]) -> "Totals":
        return Totals(self | {name: self[name] + value for name, value in other.items()})

    def mean(self, total: str, count: str) -> float:
        return self[total] / max(1.0, self[count])


class Term(NamedTuple):
    """A part of the training loss: a named sum, over a named count, times a weight."""

    total: str
    divisor: str
    weight: float = 1.0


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
