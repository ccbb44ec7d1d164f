"""A training job from start to end: resume or begin, train, score, export."""

import logging
from contextlib import ExitStack
from typing import Any

import numpy as np

from pretrain.data.corpus import Corpus
from pretrain.data.masking_plan import MaskingPlan
from pretrain.data.stream import MaskedRows, StepStream
from pretrain.files import read_json
from pretrain.model.build import build_model
from pretrain.reports.summary import show_plan, show_summary
from pretrain.reports.survey import survey
from pretrain.settings import TrainSettings
from pretrain.training.checkpoints import load_checkpoint
from pretrain.training.devices import from_main_process, start_accelerator
from pretrain.training.evaluation import Evaluator, Score
from pretrain.training.learner import Learner
from pretrain.training.loop import run_steps
from pretrain.training.recorder import Recorder
from pretrain.training.run_folder import RunFolder
from pretrain.training.tally import Progress

logger = logging.getLogger(__name__)


def train(
    settings: TrainSettings, corpus: Corpus, plan: MaskingPlan, masking_name: str, folder: RunFolder
) -> None:
    loop = settings.train
    fingerprints = corpus.fingerprints | plan.fingerprints
    stock = build_model(
        settings.model, corpus.tokenizer, settings.data.max_length, corpus.log_prior, settings.seed
    )
    accelerator = start_accelerator(loop.precision)
    main = accelerator.is_main_process
    with ExitStack() as cleanup:
        checkpoint, finished = from_main_process(
            accelerator,
            lambda: (folder.claim(settings, fingerprints, cleanup), folder.finished),
        )
        if finished:
            logger.info(
                "This run has already finished. For a new one, set another seed or run.dir."
            )
            if main:
                show_summary(read_json(folder.summary), [], folder.path)
            return

        learner = Learner(stock, loop, settings.seed, accelerator)
        evaluator = Evaluator(corpus, loop)
        progress = load_checkpoint(checkpoint, learner) if checkpoint else Progress()
        if checkpoint:
            logger.info("Resuming from step %d (%s)", progress.step, checkpoint)
        rows = MaskedRows(corpus.train.rows, plan.masker, settings.seed, plan.layers)
        recorder = None
        if main:
            show_plan(settings, corpus, stock, evaluator.row_count, _hardware(learner))
            recorder = Recorder(settings, folder, corpus, progress.step, cleanup)
            recorder.open_with(
                survey(masking_name, rows, plan.coverage, np.arange(2)), progress.step
            )

        stream = StepStream(
            rows,
            steps=range(progress.step + 1, min(loop.steps, loop.stop_after or loop.steps) + 1),
            batch_size=loop.batch_size,
            micro_batch_size=loop.micro_batch_size,
            rank=accelerator.process_index,
            world_size=accelerator.num_processes,
            last_step=loop.steps,
        )
        score = run_steps(stream, learner, evaluator, recorder, progress, loop)

        if progress.step < loop.steps:
            logger.info(
                "Stopped at step %d of %d. To go on, run the command without train.stop_after.",
                progress.step,
                loop.steps,
            )
        else:
            summary = _summary(progress, score or evaluator.score(learner), learner)
            if recorder:
                blanks = evaluator.samples(learner)
                recorder.conclude(learner, summary, blanks)
                recorder.bar.close()
                show_summary(summary, blanks, folder.path)
    accelerator.wait_for_everyone()


def _hardware(learner: Learner) -> str:
    accelerator = learner.accelerator
    precision = "float32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    processes = "1 process" if (n := accelerator.num_processes) == 1 else f"{n} processes"
    return f"{processes} on {accelerator.device.type}, {precision}"


def _summary(progress: Progress, score: Score, learner: Learner) -> dict[str, Any]:
    return {
        "steps": progress.step,
        "tokens": int(progress.total.tokens),
        "world_size": learner.accelerator.num_processes,
        "eval_loss": score.loss,
        "eval_accuracy": score.accuracy,
        "eval_targets": score.targets,
        "unigram_loss": score.unigram_loss,
        "mask_rate": progress.total.mask_rate,
        "tokens_per_second": progress.total.tokens_per_second,
        "training_seconds": progress.total.seconds,
    }
