"""`evaluate`: score a masked language model under the fixed suite of masks."""

from contextlib import ExitStack
from typing import Any

from pretrain.config.commands import EvaluateSettings
from pretrain.config.compose import typed_keys
from pretrain.errors import required
from pretrain.evaluation.job import EvaluationJob, corpus_to_score
from pretrain.reports.summary import show_suite
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous, start_accelerator
from pretrain.runtime.tracking import WandbRun


def run(settings: EvaluateSettings) -> dict[str, Any]:
    usage = "pretrain evaluate model.from_pretrained=DIR data.validation=FILE"
    name = required(settings.model.from_pretrained, f"evaluate needs a model: {usage}")
    timeout = settings.train.timeout_seconds
    with ranks_rendezvous(timeout) as identity:
        job = EvaluationJob(settings, corpus_to_score(name, settings, typed_keys()))
        identity |= job.identity
    with leaving_on_exit(), ExitStack() as cleanup:
        accelerator, folder = start_accelerator("fp32", timeout), job.folder
        summary = job.run(accelerator, cleanup, again=True)
        if accelerator.is_main_process:
            with WandbRun(settings, folder.path, folder.run_id) as record:
                record.conclude(summary)
            show_suite(summary, folder.summary)
    return summary
