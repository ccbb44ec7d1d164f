"""`train.dry_run`: a run's time, memory and disk, from a few real steps, a score and a save."""

import math
import resource
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pretrain.config.durations import seconds_in
from pretrain.config.train import MOST_STEPS, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import PretrainingDataset
from pretrain.data.schedule import schedule_of
from pretrain.evaluation.validation import Evaluator
from pretrain.reports.summary import show_corpus, show_forecast, show_plan
from pretrain.runtime.allocator import release_freed_memory
from pretrain.runtime.distributed import from_main_process
from pretrain.training.build import pretrainer, starting_model, step_stream
from pretrain.training.checkpoints import save_checkpoint
from pretrain.training.metrics import Progress
from pretrain.training.pacing import recorded_plans
from pretrain.training.trainer import Trainer

_WARM_UP_STEPS = 3  # in which kernels are compiled and captured
_SAMPLE_SECONDS = 8
_PROCESS = Path("/proc/self")


def forecast(
    settings: TrainSettings, corpus: Corpus, dataset: PretrainingDataset, start_up: float
) -> dict[str, Any]:
    """`start_up` is the seconds that the command took to load. Every rank must call this."""
    _forget_peak_memory()
    loop, model = settings.train, starting_model(settings, corpus)
    trainer = pretrainer(model, loop, settings.seed, dataset.train)
    accelerator = trainer.accelerator
    trainer.schedule = schedule = schedule_of(loop, len(dataset.train.packed))
    schedule.plans = recorded_plans(loop.schedule_from) if loop.schedule_from else []
    schedule.extend_to(loop.extend_to)
    evaluator = Evaluator(model, accelerator, corpus, dataset.validation, loop)
    if accelerator.is_main_process:
        show_corpus(corpus, dataset, settings)
        show_plan(settings, model.hf_model, evaluator.row_count, trainer.hardware)

    warm_up, pace, tokens = sample_steps(trainer, dataset, _SAMPLE_SECONDS)
    scoring = _timed(evaluator.score)
    saving, checkpoint, weights = from_main_process(accelerator, lambda: _save(trainer, corpus))
    steps = schedule.last_step
    if loop.max_time and not schedule.plans:
        fitted = _WARM_UP_STEPS + round((seconds_in(loop.max_time) - warm_up) / pace)
        steps = max([2, fitted, *schedule.extensions])
    training = max(0, warm_up - _WARM_UP_STEPS * pace) + steps * pace
    saves = math.ceil(steps / loop.save_every)
    coinciding = (steps - 1) // math.lcm(loop.eval_every, loop.save_every)
    scores = 1 + saves + (steps - 1) // loop.eval_every - coinciding
    found = {
        "steps": steps,
        "tokens": round(steps * tokens),
        "tokens_per_second": tokens / pace,
        "training_seconds": training,
        "seconds": start_up + training + scores * scoring + (saves + 1) * saving,
        "peak_memory_bytes": _peak_memory(accelerator.device),
        # The best checkpoint stays too, and a new one is whole before an old one goes.
        "disk_bytes": min(saves, loop.keep_checkpoints + 2) * checkpoint + weights,
    }
    if accelerator.is_main_process:
        show_forecast(found, accelerator.device.type)
    return found


def sample_steps(
    trainer: Trainer, dataset: PretrainingDataset, most_seconds: float
) -> tuple[float, float, float]:
    """The seconds of the warm-up, and then a step's seconds and tokens."""
    loop, accelerator = trainer.settings, trainer.accelerator
    stream = step_stream(trainer, dataset.train, range(1, MOST_STEPS))
    with closing(stream.loader(loop.workers, accelerator.device, loop.timeout_seconds)) as batches:

        def take(count: int) -> tuple[float, float]:
            started = time.perf_counter()
            results = trainer.read([trainer.step(next(batches)) for _ in range(count)])
            seconds = from_main_process(accelerator, lambda: time.perf_counter() - started)
            return seconds, sum(result.totals["tokens"] for result in results)

        warm_up, _ = take(_WARM_UP_STEPS)
        steps, seconds, tokens = 0, 0.0, 0.0
        while seconds < most_seconds and steps < trainer.schedule.last_step:
            spent, read = take(count := min(steps // 2 + 1, loop.log_every, 20))
            steps, seconds, tokens = steps + count, seconds + spent, tokens + read
    return warm_up, seconds / steps, tokens / steps


def _save(trainer: Trainer, corpus: Corpus) -> tuple[float, int, int]:
    """A checkpoint's seconds and bytes, and the bytes of the model in it."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        seconds = _timed(
            lambda: save_checkpoint(folder, trainer, corpus.tokenizer, Progress(), 0, 1)
        )
        sizes = {path.stem: path.stat().st_size for path in folder.glob("*/*")}
    return seconds, sum(sizes.values()), sum(sizes.values()) - sizes["optimiser"]


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _forget_peak_memory() -> None:
    """That of a notebook's earlier cells, or of a sweep's earlier jobs."""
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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
