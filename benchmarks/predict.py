"""How `predict` compares with a batched `pipeline`, and how its memory grows with the input.

The records are a JSONL file's, repeated to each size. Memory is read from /proc, so Linux only.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import torch
from scipy.special import softmax
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from pretrain.config.commands import PredictSettings
from pretrain.config.train import SavedModelSettings
from pretrain.reports.terminal import show_table
from pretrain.tasks.prediction.job import predict

Timed = tuple[float, list[tuple[str, float]]]  # seconds, and each label with its score


def ours(model: str, path: Path) -> Timed:
    output = path.with_name("predictions.jsonl")
    settings = PredictSettings(
        model=SavedModelSettings(from_pretrained=model), input=str(path), output=str(output)
    )
    # The time includes reading and writing, and not loading the model.
    seconds = predict(settings, set())["seconds"]
    written = map(json.loads, output.read_text("utf-8").splitlines())
    return seconds, [(str(record["prediction"]), record["score"]) for record in written]


def theirs(model: str, path: Path, batch_size: int) -> Timed:
    texts = [json.loads(line)["text"] for line in path.read_text("utf-8").splitlines()]
    classify, started = pipeline("text-classification", model), time.perf_counter()
    found = classify(texts, batch_size=batch_size, truncation=True)
    return time.perf_counter() - started, [(each["label"], each["score"]) for each in found]


def by_onnx(model: str, path: Path, batch_size: int) -> Timed:
    """Run an export under ONNX Runtime, in batches that are sorted by length as ours are."""
    import onnxruntime

    tokenizer, exported = AutoTokenizer.from_pretrained(model), path.with_name("model.onnx")
    classifier = AutoModelForSequenceClassification.from_pretrained(model)
    if not exported.exists():
        sample = dict(tokenizer(["a b c", "a"], padding=True, return_tensors="pt"))
        shapes = {name: {0: "rows", 1: "positions"} for name in sample}
        torch.onnx.export(classifier, (), exported, kwargs=sample, dynamic_shapes=shapes)
    session = onnxruntime.InferenceSession(exported)
    texts = [json.loads(line)["text"] for line in path.read_text("utf-8").splitlines()]
    started, found = time.perf_counter(), {}
    encoded = tokenizer(texts, truncation=True)
    order = sorted(range(len(texts)), key=lambda number: len(encoded["input_ids"][number]))
    for first in range(0, len(order), batch_size):
        numbers = order[first : first + batch_size]
        rows = {name: [own[number] for number in numbers] for name, own in encoded.items()}
        (logits,) = session.run(None, dict(tokenizer.pad(rows, return_tensors="np")))
        for number, own in zip(numbers, softmax(logits, axis=1), strict=True):
            found[number] = classifier.config.id2label[own.argmax()], float(own.max())
    return time.perf_counter() - started, [found[number] for number in range(len(texts))]


def run(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds from start to exit, and the peak of the process's own megabytes (no mapped pages)."""
    environment = os.environ | {"PRETRAIN_CACHE": str(folder / "cache"), "WANDB_MODE": "disabled"}
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [sys.executable, "-m", "pretrain", *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a classifier of single texts")
    parser.add_argument("records", type=Path)
    parser.add_argument("--timed", type=int, default=2000, help="records")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32])
    parser.add_argument(
        "--sizes", type=int, nargs="*", default=[10_000, 100_000], help="for memory"
    )
    parser.add_argument("--onnx", action="store_true", help="needs onnxruntime and onnxscript")
    options = parser.parse_args()
    model = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model
    records = options.records.read_text("utf-8").splitlines(keepends=True)
    # A process each, since `predict` changes how its process allocates memory.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path, rows = Path(folder, "input.jsonl"), []
        path.write_text("".join(islice(cycle(records), options.timed)), "utf-8")
        peers = {"pipeline": theirs} | ({"ONNX Runtime": by_onnx} if options.onnx else {})
        for (name, peer), size in product(peers.items(), options.batch_sizes):
            pairs = [
                (
                    fresh.submit(ours, model, path).result(),
                    fresh.submit(peer, model, path, size).result(),
                )
                for _ in range(3)
            ]
            both = list(zip(pairs[0][0][1], pairs[0][1][1], strict=True))
            ratio = median(other[0] / own[0] for own, other in pairs)
            rate = median(options.timed / own[0] for own, _ in pairs)
            agreement = (
                f"{sum(a[0] != b[0] for a, b in both)} labels differ, and scores by at most "
                f"{max(abs(a[1] - b[1]) for a, b in both):.0e}"
            )
            rows.append(
                [
                    f"{name}, batches of {size}",
                    f"{ratio:.2f}x at {rate:,.0f} a second; {agreement}",
                ]
            )
        for size in options.sizes:
            path.write_text("".join(islice(cycle(records), size)), "utf-8")
            asked = [f"model.from_pretrained={model}", f"input={path}", "output=out.jsonl"]
            rows.append([f"{size:,} records", f"{run(Path(folder), 'predict', *asked)[1]:.0f} MB"])
    show_table(["", "predict"], rows)


if __name__ == "__main__":
    main()
