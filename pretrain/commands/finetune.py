"""`finetune`: train a classifier on a model's encoder, score it and save it."""

from typing import Any

from pretrain.config.commands import FinetuneSettings
from pretrain.reports.summary import show_task_scores
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous, start_accelerator
from pretrain.tasks.finetune import FinetuneJob


def run(settings: FinetuneSettings) -> dict[str, Any]:
    with ranks_rendezvous(settings.train.timeout_seconds) as identity:
        job = FinetuneJob(settings)
        identity |= job.identity
    with leaving_on_exit():
        accelerator = start_accelerator(settings.train.precision, settings.train.timeout_seconds)
        summary = job.run(accelerator)
    if accelerator.is_main_process:
        task = job.task
        show_task_scores(summary, task.metrics, task.baseline, task.pipeline, job.folder.model)
    return summary
