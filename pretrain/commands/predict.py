"""`predict`: write a classifier's prediction for each record of a file."""

import os
from typing import Any

from pretrain.config.commands import PredictSettings
from pretrain.config.job import Job
from pretrain.errors import require
from pretrain.reports.terminal import show_facts
from pretrain.tasks.prediction.job import predict


def run(job: Job[PredictSettings]) -> dict[str, Any]:
    settings = job.settings
    require(
        os.environ.get("WORLD_SIZE", "1") == "1",
        "predict runs in one process. Run it without a launcher.",
    )
    summary = predict(settings, job.typed)
    records = "1 record" if summary["records"] == 1 else f"{summary['records']:,} records"
    show_facts(
        [
            ("Predicted", f"{records} in {summary['seconds']:,.1f} s"),
            ("Output", summary["output"]),
        ]
    )
    return summary
