"""Judge ways of pretraining by tasks, beside no pretraining, a published model and TF-IDF.

Each entry is pretrained on each seed, and then fine-tuned with plain transformers. Scores are on a
part of each task's training file, for choosing; --dev scores the validation files, for reporting.
Finished work is kept in the output folder, so the same command goes on after an interruption.
"""

import argparse
import random
import shlex
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoTokenizer, get_linear_schedule_with_warmup

from pretrain.files import digest, read_json, write_json
from pretrain.finetune.dataset import padded
from pretrain.finetune.kinds.base import Task
from pretrain.finetune.reading import in_folder, read_task
from pretrain.finetune.tf_idf import tf_idf_scores
from pretrain.reports.terminal import show_table
from pretrain.runtime.allocator import keep_freed_memory
from pretrain.settings.commands import TaskSettings

BATCH_SIZE, LENGTH, LEARNING_RATE = 32, 128, 5e-4
FEW_LABELS = 1000  # up to so many get 8 epochs, and more get 3
NO_PRETRAINING = "recipe=classic train.steps=1 train.learning_rate=0"


def task_of(named: str, dev: bool) -> Task:
    """`named` is FOLDER, or FOLDER:N to train on the first N examples."""
    folder, _, count = named.partition(":")
    task = read_task(in_folder(folder, TaskSettings()))
    examples = task.train
    if not dev:
        examples = random.Random(0).sample(examples, len(examples))
        held_out = len(examples) // 5
        task, examples = replace(task, validation=examples[:held_out]), examples[held_out:]
    return replace(task, train=examples[: int(count) if count else None])


def main_score(task: Task, predicted: list[list[Any]]) -> float:
    return task.scores(predicted)[next(iter(task.metrics))]


def fine_tuned_score(name: str, task: Task, seed: int) -> float:
    torch.manual_seed(seed)
    options = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.0}
    model = task.head.from_pretrained(name, num_labels=len(task.labels), **options).train()
    tokenizer = AutoTokenizer.from_pretrained(name)
    train, scored = (list(task.encode(e, tokenizer, LENGTH)) for e in (task.train, task.validation))
    chance, epochs = random.Random(seed), 8 if len(train) <= FEW_LABELS else 3
    orders = (chance.sample(train, len(train)) for _ in range(epochs))
    batches = [rows[i : i + BATCH_SIZE] for rows in orders for i in range(0, len(rows), BATCH_SIZE)]
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, len(batches) // 10, len(batches))
    for rows in batches:
        # In two halves by length, which gives the same gradient with less padding.
        rows.sort(key=lambda row: len(row.input_ids))
        for half in filter(None, (rows[: BATCH_SIZE // 2], rows[BATCH_SIZE // 2 :])):
            share = sum(row.label_count for row in half) / sum(row.label_count for row in rows)
            (share * model(**padded(half, tokenizer.pad_token_id)).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()

    model.eval().requires_grad_(False)
    predictions = []
    for first in range(0, len(scored), BATCH_SIZE):
        rows = scored[first : first + BATCH_SIZE]
        logits = model(**padded(rows, tokenizer.pad_token_id)).logits
        found = task.predictions(logits.view(len(rows), -1, len(task.labels)))
        predictions += [
            own[at] for row, own in zip(rows, found, strict=True) for at in row.scored_positions
        ]
    flat = iter(predictions)
    return main_score(task, [[*islice(flat, len(example.labels))] for example in task.validation])


def pretrained(overrides: list[str], output: Path) -> str:
    folder = output / digest(overrides)[:12]
    if not (folder / "summary.json").exists():
        command = ["pretrain", "train", *overrides, f"run.dir={folder}", "wandb.mode=disabled"]
        if subprocess.run([sys.executable, "-m", *command], stdout=sys.stderr).returncode:
            sys.exit(1)
    return str(folder / "model")


def kept_score(name: str, named_task: str, seed: int, options: argparse.Namespace) -> float:
    path = options.output / f"score-{digest([name, named_task, seed, options.dev])[:12]}.json"
    if not path.exists():
        write_json(path, fine_tuned_score(name, task_of(named_task, options.dev), seed))
    return float(read_json(path))


def cell(scores: list[float]) -> str:
    spread = f" ({100 * min(scores):.1f}-{100 * max(scores):.1f})" if len(scores) > 1 else ""
    return f"{100 * fmean(scores):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", help="each is train's settings, in one argument")
    parser.add_argument("--shared", default="", help="settings for all, such as data.train=FILE")
    parser.add_argument("--tasks", nargs="+", required=True, metavar="FOLDER[:LABELS]")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--published", nargs="*", default=["google/bert_uncased_L-2_H-128_A-2"])
    parser.add_argument("--no-control", action="store_true", help="leave out no pretraining")
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("runs/search"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    tasks = [task_of(named, options.dev) for named in options.tasks]  # before hours of training

    entries = {entry: entry for entry in options.entries}
    entries |= {} if options.no_control else {"no pretraining": NO_PRETRAINING}
    table = []
    for title in [*entries, *options.published]:
        by_seed = []
        for seed in options.seeds:
            name = title
            if title in entries:
                overrides = shlex.split(f"{options.shared} {entries[title]} seed={seed}")
                name = pretrained(overrides, options.output)
            by_seed.append([kept_score(name, named, seed, options) for named in options.tasks])
        table.append([title, *(cell(list(scores)) for scores in zip(*by_seed, strict=True))])
    table.append(["TF-IDF", *(cell([tf_idf_scores(t)[next(iter(t.metrics))]]) for t in tasks)])
    show_table(["Mean (range), %", *(Path(named).name for named in options.tasks)], table)


if __name__ == "__main__":
    main()
