"""`train`: prepare if needed, train, evaluate and export."""

import time
from typing import Any

from pretrain.config.job import Job
from pretrain.config.train import TrainSettings
from pretrain.runs.folder import JobFolder
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous
from pretrain.training.build import check_size
from pretrain.training.forecast import forecast
from pretrain.training.inputs import prepared, training_dataset
from pretrain.training.pretraining import run_record, train

# These leave the result alone, but ranks that differed in them would wait for each other for ever.
_IN_STEP = (
    "log_every",
    "eval_every",
    "eval_rows",
    "save_every",
    "stop_after",
    "extend_to",
    "dry_run",
    "precision",
)


def run(job: Job[TrainSettings]) -> dict[str, Any]:
    settings = job.settings
    start_up = time.perf_counter() - job.started
    if not settings.model.from_pretrained:
        check_size(settings.model, vocab_size=0)  # before a long preparation
    with ranks_rendezvous(settings.train.timeout_seconds) as identity:
        corpus = prepared(settings, JobFolder(settings.run.dir, "train"))
        dataset = training_dataset(settings, corpus)
        identity |= run_record(settings, dataset.fingerprints).identity
        identity |= {f"train.{name}": getattr(settings.train, name) for name in _IN_STEP}
        identity["the overlap"] = corpus.overlap  # which takes a while, so it is counted here
    with leaving_on_exit():
        if settings.train.dry_run:
            return forecast(settings, corpus, dataset, start_up)
        return train(settings, corpus, dataset, next(iter(job.strategies)))
