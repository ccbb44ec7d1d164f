"""`evaluate`: score a masked language model under the fixed suite of masks."""

from contextlib import ExitStack
from typing import Any

from pretrain.config.commands import EvaluateSettings
from pretrain.config.job import Job
from pretrain.errors import required
from pretrain.evaluation.job import EvaluationJob, text_to_score
from pretrain.reports.summary import show_suite
from pretrain.runs.sweeps import new_run_id
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous, start_accelerator
from pretrain.runtime.tracking import WandbRun


def run(job: Job[EvaluateSettings]) -> dict[str, Any]:
    usage = "pretrain evaluate model.from_pretrained=DIR data.validation=FILE"
    required(job.settings.model.from_pretrained, f"evaluate needs a model: {usage}")
    timeout = job.settings.train.timeout_seconds
    with ranks_rendezvous(timeout) as identity:
        settings, corpus = text_to_score(job.settings, "data.max_length" in job.typed)
        evaluation = EvaluationJob(settings, corpus)
        identity |= evaluation.record.identity
    with leaving_on_exit(), ExitStack() as cleanup:
        accelerator, folder = start_accelerator("fp32", timeout), evaluation.folder
        summary = evaluation.run(accelerator, cleanup, again=True)
        if accelerator.is_main_process:
            with WandbRun(settings, folder.path, new_run_id()) as record:
                record.conclude(summary)
            show_suite(summary, folder.summary)
    return summary
