"""A classifier's fine-tuning steps, beside those of transformers' `Trainer` with `group_by_length`.

Both do the same work: one model, one batch size, texts cut at one row and no adversarial pass.
Each turn has a process of its own, since ours changes how its process allocates memory.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from statistics import median
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)

from pretrain.config.commands import FinetuneSettings, TuningLoopSettings
from pretrain.config.data import TaskSettings
from pretrain.reports.terminal import show_table
from pretrain.runtime.distributed import start_accelerator
from pretrain.tasks.reading import read_task
from pretrain.tasks.stages import StartingModel
from pretrain.training.checkpoints import Progress

_WARM_UP_STEPS = 3


def settings_of(task: str, size: int) -> FinetuneSettings:
    return FinetuneSettings(
        task=TaskSettings(train=task, max_windows=1),
        train=TuningLoopSettings(batch_size=size, adversarial=0),
    )


def ours(model: str, task: str, size: int, steps: int) -> float:
    """Return the tokens a second, without padding."""
    settings, tokens = settings_of(task, size), 0
    start = StartingModel(model, settings)
    tuning = start.tuning(read_task(settings.task), start_accelerator("auto"))
    for batch in islice(tuning.batches(Progress()), _WARM_UP_STEPS + steps):
        if batch.step == _WARM_UP_STEPS + 1:
            tokens, started = 0, time.perf_counter()
        pending = tuning.trainer.step(batch)
        tokens += int(batch.counts["tokens"])
    tuning.trainer.read([pending])  # which waits for a GPU
    return tokens / (time.perf_counter() - started)


def theirs(model: str, task: str, size: int, steps: int) -> float:
    settings, lengths, starts = settings_of(task, size), list[int](), list[float]()

    class Timed(Trainer):  # type: ignore[misc]
        def training_step(self, model: Any, inputs: Any, *others: Any) -> Any:
            lengths.append(int(inputs["attention_mask"].sum()))
            starts.append(time.perf_counter())
            return super().training_step(model, inputs, *others)

    read, tokenizer = read_task(settings.task), AutoTokenizer.from_pretrained(model)
    length = StartingModel(model, settings).length
    examples = [
        {**tokenizer(*texts, truncation=True, max_length=length), "label": read.labels.index(label)}
        for texts, (label,), *_ in read.train
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            max_steps=_WARM_UP_STEPS + steps + 1,
            train_sampling_strategy="group_by_length",
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        classifier = AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=len(read.labels)
        )
        trainer = Timed(classifier, arguments, DataCollatorWithPadding(tokenizer), examples)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return sum(lengths[_WARM_UP_STEPS:-1]) / (starts[-1] - starts[_WARM_UP_STEPS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tasks", nargs="+", help="files of labelled texts")
    parser.add_argument("--batch-size", type=int, default=16)
    # `Trainer` sorts 50 batches at a time, longest first, so fewer steps would see only long texts.
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--turns", type=int, default=3)
    options, rows = parser.parse_args(), []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for task in options.tasks:
            asked = options.model, task, options.batch_size, options.steps
            turns = [
                [pool.submit(way, *asked).result() for way in (ours, theirs)]
                for _ in range(options.turns)
            ]
            ratios = sorted(own / other for own, other in turns)
            speeds = (f"{median(each):,.0f}" for each in zip(*turns, strict=True))
            rows.append([task, *speeds, f"{median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"])
    show_table(["", "Our tokens/s", "Trainer's", "Times"], rows)


if __name__ == "__main__":
    main()
