"""`curves.png`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_PANELS = {
    "Loss (nats)": {
        "train/loss": ("training", "-"),
        "eval/loss": ("held-out", "o-"),
        "eval/objective_loss": ("held-out, own objective", "s-"),
        "train/boundary_loss": ("span boundaries", ":"),
        "eval/unigram_loss": ("unigram baseline", "k--"),
    },
    "Accuracy": {
        "train/accuracy": ("training", "-"),
        "eval/accuracy": ("held-out", "o-"),
        "eval/pair_accuracy": ("held-out pairs", "s-"),
    },
    "Learning rate": {"train/lr": ("", "-")},
    "Measured mask rate": {"train/mask_rate": ("", "-")},
}


def plot_curves(history: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        for name, (label, style) in curves.items():
            if points := {row["step"]: row[name] for row in history if name in row}:
                axes.plot(list(points), list(points.values()), style, label=label)
        axes.set(title=title, xlabel="Step")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
        axes.grid(alpha=0.3)
        if len(axes.lines) > 1:
            axes.legend()
    figure.savefig(path, format="png", dpi=110)
