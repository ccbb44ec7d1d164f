"""Whole training steps, with data loading, in tokens a second and peak memory.

Each contender has a process of its own, so that its memory is its own. They take turns.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

import torch
from contenders import NAMES, Contender, Setup, contender

from pretrain.reports.terminal import show_table
from pretrain.runtime.allocator import keep_freed_memory
from pretrain.runtime.distributed import compute_dtype
from pretrain.training.utilisation import product_rate, training_flops

_MASK_RATE = 0.15
_resident: list[Contender] = []  # in a contender's process, that contender


class Turn(NamedTuple):
    rate: float  # tokens a second
    waiting: float  # the share of the time that went into loading
    peak_bytes: int


def _settle(name: str, setup: Setup, same_allocator: bool) -> None:
    if same_allocator:
        keep_freed_memory()
    _resident.append(contender(name, setup, setup.prepare()))


def _turn(seconds: float, fewest_steps: int = 2) -> Turn:
    (trainer,) = _resident
    on_gpu = trainer.accelerator.device.type == "cuda"
    trainer.waited, tokens, steps, started = 0.0, 0, 0, time.perf_counter()
    while steps < fewest_steps or time.perf_counter() - started < seconds:
        tokens += trainer.step()
        steps += 1
    if on_gpu:
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - started
    return Turn(tokens / elapsed, trainer.waited / elapsed, _peak_bytes(on_gpu))


def _peak_bytes(on_gpu: bool) -> int:
    if on_gpu:
        return torch.cuda.max_memory_allocated()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _bound(setup: Setup) -> float:
    """Tokens a second, if our step were nothing but matrix products at the best measured rate."""
    (trainer,) = _resident
    product_rate.cache_clear()  # each round has its own conditions
    rate = product_rate(trainer.accelerator.device, compute_dtype(trainer.accelerator), 20)
    return rate / training_flops(trainer.model.config, 1, setup.length, _MASK_RATE)


def _spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="default: the embedded corpus")
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--vocab-size", type=int, default=30_522)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each turn")
    parser.add_argument("--also", nargs="*", default=[], choices=["compiled"])
    parser.add_argument(
        "--same-allocator", action="store_true", help="give (a) and (b) our malloc settings too"
    )
    options = vars(parser.parse_args())
    rounds, seconds, also, same_allocator = map(
        options.pop, ["rounds", "seconds", "also", "same_allocator"]
    )
    setup = Setup(**options)
    names = ["stock", "sparse", "ours", "transfer", *also]
    turns: dict[str, list[Turn]] = {name: [] for name in names}
    bounds = []
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {
            name: stack.enter_context(
                ProcessPoolExecutor(1, spawn, _settle, (name, setup, same_allocator))
            )
            for name in turns
        }
        for warm_up in [pool.submit(_turn, seconds) for pool in pools.values()]:
            warm_up.result()
        for _ in range(rounds):
            for name, pool in pools.items():
                turns[name].append(pool.submit(_turn, seconds).result())
            bounds.append(pools["ours"].submit(_bound, setup).result())

    def speeds(rates: list[float]) -> list[str]:
        ratios = (
            [rate / turn.rate for rate, turn in zip(rates, turns[name], strict=True)]
            for name in ("stock", "sparse")
        )
        return [_spread(rates, ",.0f"), *(_spread(each, ".2f") for each in ratios)]

    rows = [
        [
            NAMES[name],
            *speeds([turn.rate for turn in each]),
            f"{each[-1].peak_bytes / 1e6:,.0f}",
            f"{median(turn.waiting for turn in each):.1%}",
        ]
        for name, each in turns.items()
    ]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{setup}\n{device}, {torch.get_num_threads()} threads; median (range) of {rounds} turns")
    show_table(
        ["", "Tokens/s", "Times (a)", "Times (b)", "Peak MB", "Loading"],
        [*rows, ["(d) matrix-product bound", *speeds(bounds)]],
    )


if __name__ == "__main__":
    main()
