"""Held-out loss against training time: pretrain, stock BERT and ModernBERT, all of one size.

Each is tried at three learning rates in a pilot run, and then trained at its best. Finished runs
are kept in the output folder, so the same command goes on after an interruption.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import send_to_device
from contenders import NAMES, Contender, Setup, contender
from matplotlib.figure import Figure
from torch.nn.functional import cross_entropy

from pretrain.arrays import IGNORED
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.packing import PackedRows
from pretrain.evaluation.validation import EVALUATION_MASKING
from pretrain.files import digest, read_json, write_json
from pretrain.masking.masker import DocumentMasker
from pretrain.model.attention import attention_mask
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.reports.terminal import show_table

RATES = {
    "ours": (1e-3, 2e-3, 4e-3),
    "modernbert": (1e-3, 2e-3, 4e-3),
    "stock": (5e-4, 1e-3, 2e-3),
}
# A pilot of (a) would hardly move. (b) has the same gradients, and takes five times the steps.
PILOTED_AS = {"stock": "sparse"}
MOMENTS = (0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)  # shares of the time, at which to score
WARMUP_SHARE, DECAY_SHARE = 0.1, 0.6
SCORED_ROWS = 512

Curve = list[tuple[float, int, float]]  # seconds, steps, loss


@torch.no_grad()
def held_out_loss(trainer: Contender, corpus: Corpus) -> float:
    """Score the held-out text with the stock model's own code, for ours too."""
    model, total, count = trainer.model.eval(), 0.0, 0
    masker = DocumentMasker(EVALUATION_MASKING, corpus.vocabulary)
    rows = MaskedRows(PackedRows(corpus.validation), masker, PLAIN_MLM, 0)
    for numbers in np.array_split(np.arange(min(SCORED_ROWS, len(rows.packed))), 16):
        batch = send_to_device(PLAIN_MLM.collate(rows.read(numbers)), trainer.accelerator.device)
        states = model.base_model(
            input_ids=batch["input_ids"],
            position_ids=batch["position_ids"],
            attention_mask=attention_mask(batch, torch.float32),
        ).last_hidden_state[batch["labels"] != IGNORED]
        logits = model.cls(states) if hasattr(model, "cls") else model.decoder(model.head(states))
        total += cross_entropy(logits, batch["mlm/labels"], reduction="sum").item()
        count += len(logits)
    model.train()
    return total / count


def train(name: str, rate: float, seconds: float, setup: Setup, moments: list[float]) -> Curve:
    """One schedule for all, in shares of the time. Scoring is not counted."""
    corpus = setup.prepare()
    trainer = contender(name, setup, corpus)
    curve: Curve = []
    spent, steps = 0.0, 0
    for moment in moments:
        while spent < moment * seconds:
            share, started = spent / seconds, time.perf_counter()
            trainer.set_rate(rate * min(share / WARMUP_SHARE, 1, (1 - share) / DECAY_SHARE))
            trainer.step()
            spent += time.perf_counter() - started
            steps += 1
        curve.append((moment * seconds, steps, held_out_loss(trainer, corpus)))
    return curve


def kept_run(
    folder: Path, name: str, rate: float, seconds: float, setup: Setup, moments: list[float]
) -> Curve:
    path = folder / f"{name}-{rate:g}-{seconds:g}s-{digest(asdict(setup))[:6]}.json"
    if not path.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            write_json(path, pool.submit(train, name, rate, seconds, setup, moments).result())
    curve: Curve = read_json(path)
    print(f"{name}, rate {rate:g}, {seconds:g} s: {curve[-1][1]} steps, loss {curve[-1][2]:.3f}")
    return curve


def plot(curves: dict[str, Curve], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.plot([point[0] for point in curve], [point[2] for point in curve], "o-", label=label)
    axes.set(xlabel="Seconds of training", ylabel="Held-out loss (nats)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="default: the embedded corpus")
    parser.add_argument("--validation")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pilot-seconds", type=float, default=60)
    parser.add_argument("--output", type=Path, default=Path("runs/time-to-quality"))
    options = parser.parse_args()
    setup = Setup(options.corpus, options.validation, rows=16, masking="dynamic")
    folder = options.output
    folder.mkdir(parents=True, exist_ok=True)
    curves = {}
    for name, rates in RATES.items():
        pilot = PILOTED_AS.get(name, name)
        pilots = {r: kept_run(folder, pilot, r, options.pilot_seconds, setup, [1]) for r in rates}
        best = min(rates, key=lambda rate: pilots[rate][-1][2])
        label = f"{NAMES[name]}, rate {best:g}"
        curves[label] = kept_run(folder, name, best, options.seconds, setup, list(MOMENTS))
    show_table(
        ["", *(f"{moment * options.seconds:g} s" for moment in MOMENTS)],
        ([label, *(f"{point[2]:.2f}" for point in curve)] for label, curve in curves.items()),
    )
    plot(curves, folder / "time-to-quality.png")


if __name__ == "__main__":
    main()
