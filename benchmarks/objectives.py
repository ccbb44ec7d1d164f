"""Each objective's tokens a second relative to `mlm`, in whole steps that take turns.

Usage: python benchmarks/objectives.py [train's settings, such as data.train=FILE]
"""

import sys
import time
from statistics import median

from hydra import initialize_config_dir

from pretrain.config.compose import compose, store_defaults
from pretrain.config.overrides import for_hydra
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.objectives.base import OBJECTIVES
from pretrain.reports.terminal import show_table
from pretrain.training.build import pretrainer, starting_model, step_stream
from pretrain.training.inputs import prepared, training_dataset

ROUNDS, STEPS = 7, 6


class Trainee:
    def __init__(self, objective: str) -> None:
        with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
            config = compose("train", for_hydra("train", [f"objective={objective}", *sys.argv[1:]]))
            settings = config.with_chosen_recipe().settings()
        corpus, loop = prepared(settings), settings.train
        model = starting_model(settings, corpus)
        rows = training_dataset(settings, corpus).train
        self._trainer = pretrainer(model, loop, 0, rows)
        stream = step_stream(self._trainer, rows, range(1, loop.steps), corpus.train.counts)
        self._batches = stream.loader(
            self._trainer.settings.workers, self._trainer.accelerator.device
        )

    def rate(self) -> float:
        started = time.perf_counter()
        steps = self._trainer.read([self._trainer.step(next(self._batches)) for _ in range(STEPS)])
        return sum(step.totals["tokens"] for step in steps) / (time.perf_counter() - started)


def main() -> None:
    store_defaults("train")
    trainees = {name: Trainee(name) for name in OBJECTIVES}
    rounds = [{name: each.rate() for name, each in trainees.items()} for _ in range(ROUNDS + 1)]
    ratios = {name: [rates[name] / rates["mlm"] for rates in rounds[1:]] for name in trainees}
    show_table(
        ["Objective", "Times mlm", "Range"],
        ([name, f"{median(r):.2f}", f"{min(r):.2f}-{max(r):.2f}"] for name, r in ratios.items()),
    )


if __name__ == "__main__":
    main()
