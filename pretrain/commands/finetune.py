"""`finetune`: train a classifier on a model's encoder, score it and save it."""

from typing import Any

from pretrain.config.commands import FinetuneSettings
from pretrain.config.job import Job
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous, start_accelerator
from pretrain.tasks.finetune import FinetuneJob
from pretrain.tasks.terminal import show_task_scores


def run(job: Job[FinetuneSettings]) -> dict[str, Any]:
    loop = job.settings.train
    with ranks_rendezvous(loop.timeout_seconds) as identity:
        finetune = FinetuneJob(job.settings)
        finetune.task.refuse_unused(job.typed)
        identity |= finetune.record.identity
        # Ranks that differed in these would wait for each other.
        identity["baselines"] = job.settings.baselines
        in_step = ("log_every", "save_every", "stop_after", "precision")
        identity |= {f"train.{name}": getattr(loop, name) for name in in_step}
    with leaving_on_exit():
        accelerator = start_accelerator(loop.precision, loop.timeout_seconds)
        summary = finetune.run(accelerator)
    if accelerator.is_main_process and finetune.folder.finished:
        show_task_scores(summary, finetune.task, finetune.folder)
    return summary
