"""Forecasting a run's time, memory and disk, from a few real steps, a score and a save."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import torch

from pretrain.config.durations import seconds_in
from pretrain.config.train import LoopSettings, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import PretrainingDataset
from pretrain.data.schedule import schedule_of
from pretrain.reports.summary import show_forecast
from pretrain.runtime.allocator import release_freed_memory
from pretrain.runtime.distributed import from_main_process
from pretrain.training.checkpoints import Progress, save_checkpoint
from pretrain.training.pacing import recorded_plans
from pretrain.training.pretraining import Pretraining
from pretrain.training.steps import WARM_UP_STEPS, StepPace, sample_steps
from pretrain.training.trainer import Trainer

_SCORED_MICRO_BATCHES = 4
_SAMPLE_SECONDS = 8
_PROCESS = Path("/proc/self")


class RunPace(NamedTuple):
    """What a run's parts take on this machine."""

    step: StepPace
    scoring: float  # seconds
    saving: float  # seconds
    checkpoint_bytes: int
    model_bytes: int
    rows_in_an_epoch: int

    def steps(self, loop: LoopSettings) -> int:
        """Return the steps that a run will take."""
        schedule = schedule_of(loop, self.rows_in_an_epoch)
        schedule.plans = recorded_plans(loop.schedule_from) if loop.schedule_from else []
        schedule.extend_to(loop.extend_to)
        if not loop.max_time or schedule.plans:
            return schedule.last_step
        later = round((seconds_in(loop.max_time) - self.step.warm_up) / self.step.seconds)
        return max([2, WARM_UP_STEPS + later, *schedule.extensions])

    def training_seconds(self, steps: int) -> float:
        slow_start = max(0, self.step.warm_up - WARM_UP_STEPS * self.step.seconds)
        return slow_start + steps * self.step.seconds

    def seconds(self, loop: LoopSettings, steps: int) -> float:
        """Return the time of so many steps, with their scores, checkpoints and export."""
        saves = math.ceil(steps / loop.save_every)
        coinciding = (steps - 1) // math.lcm(loop.eval_every, loop.save_every)
        scores = 1 + saves + (steps - 1) // loop.eval_every - coinciding
        return self.training_seconds(steps) + scores * self.scoring + (saves + 1) * self.saving


def measure_pace(work: Pretraining, corpus: Corpus, most_seconds: float) -> RunPace:
    """Time each part of a run. This spoils the model. Every rank must call this."""
    trainer, evaluator = work.trainer, work.evaluator
    trainer.settings = replace(trainer.settings, learning_rate=0.0)  # so that it cannot diverge
    step = sample_steps(work, most_seconds)
    at_once = (trainer.settings.micro_batch_size or 1) * trainer.accelerator.num_processes
    sample = min(evaluator.row_count, _SCORED_MICRO_BATCHES * at_once)
    scoring = _timed(lambda: evaluator.score(sample)) * evaluator.row_count / sample
    saved = from_main_process(trainer.accelerator, lambda: _save(trainer, corpus))
    return RunPace(step, scoring, *saved, len(work.rows.packed))


def forecast(
    settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset, start_up: float
) -> dict[str, Any]:
    """Answer `train.dry_run`. `start_up` is the seconds that the command took to load."""
    _forget_peak_memory()
    loop, work = settings.train, Pretraining(settings, corpus, dataset)
    accelerator = work.trainer.accelerator
    if accelerator.is_main_process:
        work.show(corpus, dataset)
    pace = measure_pace(work, corpus, _SAMPLE_SECONDS)
    steps = pace.steps(loop)
    # The best checkpoint stays too, and a new one is whole before an old one goes.
    checkpoints = min(math.ceil(steps / loop.save_every), loop.keep_checkpoints + 2)
    found = {
        "steps": steps,
        "tokens": round(steps * pace.step.tokens),
        "tokens_per_second": pace.step.tokens / pace.step.seconds,
        "training_seconds": pace.training_seconds(steps),
        "seconds": start_up + pace.seconds(loop, steps),
        "peak_memory_bytes": _peak_memory(accelerator.device),
        "disk_bytes": checkpoints * pace.checkpoint_bytes + pace.model_bytes,
    }
    if accelerator.is_main_process:
        show_forecast(found, accelerator.device.type)
    return found


def _save(trainer: Trainer, corpus: Corpus) -> tuple[float, int, int]:
    """Return a checkpoint's seconds and bytes, and the bytes of the model in it."""
    with TemporaryDirectory() as name:
        folder, save_model = Path(name), partial(trainer.model.save, tokenizer=corpus.tokenizer)
        seconds = _timed(lambda: save_checkpoint(folder, trainer, save_model, Progress(), 0))
        sizes = {path.stem: path.stat().st_size for path in folder.glob("*/*")}
    return seconds, sum(sizes.values()), sum(sizes.values()) - sizes["optimiser"]


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _forget_peak_memory() -> None:
    """Reset the peak, which may be that of a notebook's earlier cell or a sweep's earlier job."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    release_freed_memory()
    with suppress(OSError):  # only Linux can
        (_PROCESS / "clear_refs").write_text("5")


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    with suppress(OSError, IndexError):
        return 1024 * int((_PROCESS / "status").read_text().partition("VmHWM:")[2].split()[0])
    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))  # macOS tells only the present size
