"""Whole training steps on one GPU: transformers' `Trainer`, the defaults and each speed setting.

They run one after another, since a GPU cannot hold them all.
"""

import argparse
import gc
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import torch
from accelerate.state import AcceleratorState
from contenders import Ours, Setup, grouped_text
from datasets import concatenate_datasets
from transformers import (
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from pretrain.corpus.splits import Corpus
from pretrain.training.build import new_model
from pretrain.training.utilisation import product_rate, training_flops

_COMPILED, _VARLEN = {"compile": True}, {"attention": "varlen"}
SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("transfer", {}),
    "no-graphs": ("transfer", {"cuda_graphs": False}),
    "no-workers": ("transfer", {"workers": 0}),
    "fp16": ("transfer", {"precision": "fp16"}),
    "checkpointing": ("transfer", {"gradient_checkpointing": True}),
    "varlen": ("transfer", _VARLEN),
    "compile": ("transfer", _COMPILED),
    "compile-varlen": ("transfer", _COMPILED | _VARLEN),
    "classic": ("classic", {}),
    "classic-compile": ("classic", _COMPILED | {"fast_math": True}),
}
_WARM_UP_STEPS, _ROUNDS, _MASK_RATE = 6, 3, 0.15


class Stopwatch:
    """Told of each step's tokens, it times a few rounds after a warm-up."""

    def __init__(self, seconds: float) -> None:
        self.rates, self.start_up = list[float](), 0.0
        self._seconds, self._steps, self._tokens = seconds, 0, 0
        self._started = time.perf_counter()

    def is_done_after(self, tokens: int) -> bool:
        self._steps, self._tokens = self._steps + 1, self._tokens + tokens
        if self._steps == _WARM_UP_STEPS:
            self.start_up = self._lap()[1]
        elif self._steps > _WARM_UP_STEPS and time.perf_counter() - self._started > self._seconds:
            tokens, seconds = self._lap()
            self.rates.append(tokens / seconds)
        return len(self.rates) == _ROUNDS

    def _lap(self) -> tuple[int, float]:
        torch.cuda.synchronize()
        lap = self._tokens, time.perf_counter() - self._started
        self._tokens, self._started = 0, time.perf_counter()
        return lap


def run_ours(name: str, setup: Setup, corpus: Corpus, watch: Stopwatch) -> None:
    recipe, changes = SETTINGS[name]
    ours = Ours(setup, corpus, recipe, micro_batch_size=None, **changes)
    while not watch.is_done_after(ours.step()):
        pass


def run_trainer(compiled: bool, setup: Setup, corpus: Corpus, watch: Stopwatch) -> None:
    """Train as `run_mlm --bf16` would, with a fused optimiser and as many workers as ours."""

    class Timer(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, _: Any, __: Any, control: Any, **___: Any) -> None:
            control.should_training_stop = watch.is_done_after(setup.rows * setup.length)

    shape = replace(setup.shape, initialisation="stock")
    text = grouped_text(corpus, setup.length)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            bf16=True,
            tf32=True,
            torch_compile=compiled,
            optim="adamw_torch_fused",
            per_device_train_batch_size=setup.rows,
            max_steps=10**9,
            dataloader_num_workers=6,
            dataloader_drop_last=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(
            new_model(shape, corpus.tokenizer, setup.length, corpus.log_prior, 0),
            arguments,
            DataCollatorForLanguageModeling(corpus.tokenizer),
            concatenate_datasets([text] * (1 + 200_000 // len(text))),  # no epoch ends on the clock
            callbacks=[Timer()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


RUNS: dict[str, Callable[[Setup, Corpus, Stopwatch], None]] = {
    "Trainer-compile": partial(run_trainer, True),  # the peer, whose speed the others are over
    "Trainer": partial(run_trainer, False),
    **{name: partial(run_ours, name) for name in SETTINGS},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="default: the embedded corpus")
    parser.add_argument("--shapes", nargs="+", help="MODEL:ROWS[:LENGTH]; by default, base")
    parser.add_argument("--only", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--seconds", type=float, default=1, help="of each round")
    options = parser.parse_args()
    best = product_rate(torch.device("cuda"), torch.bfloat16, 20)
    print(f"{torch.cuda.get_device_name()}: {best / 1e12:,.0f} TFLOP/s in a large bf16 product")
    # `Trainer` takes a tenth of a gigabyte for each row at `base`.
    fitting = min(512, 2 ** int(math.log2(torch.cuda.mem_get_info()[1] / 0.14e9)))
    for shape in options.shapes or [f"base:{fitting}"]:
        model, rows, length = f"{shape}:128".split(":")[:3]
        setup = Setup(options.corpus, model=model, rows=int(rows), length=int(length))
        corpus, first = setup.prepare(), 0.0
        with torch.device("meta"):
            stock = replace(setup.shape, initialisation="stock")
            config = new_model(stock, corpus.tokenizer, setup.length, corpus.log_prior, 0).config
        flops = training_flops(config, 1, setup.length, _MASK_RATE)
        print(f"\n{model}, {rows} rows of {length}; median (range) of {_ROUNDS} rounds")
        print(
            f"{'':16}{'Tokens/s':>34}{'Times':>7}{'Utilisation':>13}{'Peak GB':>9}{'Start, s':>10}"
        )
        for name in options.only:
            AcceleratorState._reset_state(True)
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            try:
                RUNS[name](setup, corpus, watch := Stopwatch(options.seconds))
            except torch.OutOfMemoryError:
                print(f"{name:16}{'out of memory':>34}")
                continue
            rate = median(watch.rates)
            first = first or rate
            speed = f"{rate:,.0f} ({min(watch.rates):,.0f}-{max(watch.rates):,.0f})"
            print(
                f"{name:16}{speed:>34}{rate / first:7.2f}{rate * flops / best:13.0%}"
                f"{torch.cuda.max_memory_allocated() / 1e9:9.1f}{watch.start_up:10.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
