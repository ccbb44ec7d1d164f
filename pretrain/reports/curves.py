"""The curves of a run's metrics: `curves.png`, and the small charts of a page."""

import re
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# For each pattern of metrics' names: the label and the style of their curves.
_PANELS = {
    "Loss (nats)": {
        "train/loss": ("training", "-"),
        "eval/loss": ("held-out", "o-"),
        "eval/objective_loss": ("held-out, own objective", "s-"),
        "eval/unigram_loss": ("unigram baseline", "k--"),
        r"train/(\w+)_loss": (r"training, \1", ":"),
    },
    "Accuracy": {
        "train/accuracy": ("training", "-"),
        "eval/accuracy": ("held-out", "o-"),
        r"eval/(\w+)_accuracy": (r"held-out, \1", "s-"),
    },
    "Learning rate": {"train/lr": ("", "-")},
    "Measured mask rate": {"train/mask_rate": ("", "-")},
}


def plot_curves(history: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 6.5))
    figure.subplots_adjust(left=0.07, bottom=0.08, right=0.98, top=0.95, wspace=0.2, hspace=0.32)
    names = dict.fromkeys(name for row in history for name in row)
    for axes, (title, curves) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        for (pattern, (label, style)), name in product(curves.items(), names):
            if match := re.fullmatch(pattern, name):
                points = {row["step"]: row[name] for row in history if name in row}
                axes.plot(list(points), list(points.values()), style, label=match.expand(label))
        axes.set_title(title, y=1)  # a given place saves measuring all that is around it
        axes.set_xlabel("Step")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
        axes.grid(alpha=0.3)
        if len(axes.lines) > 1:
            axes.legend()
    figure.savefig(path, format="png", dpi=110)


def line_chart(history: list[dict[str, float]], name: str) -> dict[str, Any] | None:
    """Return a metric's points for a template, as shares of the width and the height."""
    values = {row["step"]: row[name] for row in history if name in row}
    if not values:
        return None
    low, high, steps = min(values.values()), max(values.values()), max(values)
    points = [(step / steps, (value - low) / (high - low or 1)) for step, value in values.items()]
    return {"points": points, "low": low, "high": high, "steps": steps}
