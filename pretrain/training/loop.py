"""The training loop."""

import math
import time
from dataclasses import replace

import torch
from torch.utils.data import DataLoader

from pretrain.data.stream import StepStream
from pretrain.errors import require
from pretrain.settings import LoopSettings
from pretrain.training.evaluation import Evaluator, Score
from pretrain.training.learner import Learner
from pretrain.training.metrics_file import Metrics
from pretrain.training.optimiser import learning_rate
from pretrain.training.recorder import Recorder
from pretrain.training.tally import Progress, Tally


def run_steps(
    stream: StepStream,
    learner: Learner,
    evaluator: Evaluator,
    recorder: Recorder | None,
    progress: Progress,
    settings: LoopSettings,
) -> Score | None:
    """Take the stream's steps, and return the last score. Only rank 0 has a recorder."""
    # Not prepared by accelerate: the stream shards itself, and would be sharded twice.
    loader = DataLoader(
        stream,
        batch_size=None,
        num_workers=settings.workers,
        pin_memory=learner.accelerator.device.type == "cuda",
        generator=torch.Generator(),
    )
    score = None
    if progress.step == 0:
        score = evaluator.score(learner)
        if recorder:
            recorder.log({"step": 0, **_eval_metrics(score)})

    started = time.perf_counter()
    for share in loader:
        step, last = share.step, share.step == settings.steps
        tally, gradient_norm = learner.step(share)
        # fp16's loss scaler overflows on purpose now and then, and skips that step.
        require(
            math.isfinite(tally.loss + (0 if learner.accelerator.scaler else gradient_norm)),
            f"The loss or its gradient is not finite at step {step}. Lower train.learning_rate "
            f"(now {settings.learning_rate}). Earlier checkpoints are untouched.",
        )
        tally = replace(tally, seconds=time.perf_counter() - started)
        progress.step = step
        progress.total += tally
        progress.unlogged += tally

        metrics: Metrics = {}
        if last or step % settings.log_every == 0:
            metrics |= _train_metrics(progress, gradient_norm, learning_rate(step, settings))
            progress.unlogged = Tally()
        if last or step % settings.eval_every == 0:
            score = evaluator.score(learner)
            metrics |= _eval_metrics(score)
        if recorder:
            recorder.bar.advance(step)
            if metrics:
                recorder.log({"step": step, **metrics})
            if step == stream.steps[-1] or step % settings.save_every == 0:
                recorder.save(learner, progress)
        started = time.perf_counter()
    return score


def _train_metrics(progress: Progress, gradient_norm: float, rate: float) -> Metrics:
    return {
        "train/loss": progress.unlogged.mean_loss,
        "train/accuracy": progress.unlogged.accuracy,
        "train/lr": rate,
        "train/grad_norm": gradient_norm,
        "train/mask_rate": progress.unlogged.mask_rate,
        "train/tokens": int(progress.total.tokens),
        "train/tokens_per_second": progress.unlogged.tokens_per_second,
    }


def _eval_metrics(score: Score) -> Metrics:
    return {
        "eval/loss": score.loss,
        "eval/accuracy": score.accuracy,
        "eval/unigram_loss": score.unigram_loss,
    }
