"""`compare`: train several strategies alike, score them, and report how they differ."""

import os
from typing import Any

from pretrain.comparison.job import compare
from pretrain.config.commands import CompareSettings
from pretrain.config.job import Job
from pretrain.errors import require
from pretrain.runtime.devices import check_launch
from pretrain.runtime.signals import has_launcher


def run(job: Job[CompareSettings]) -> dict[str, Any]:
    require(
        os.environ.get("WORLD_SIZE", "1") == "1" and not has_launcher(),
        "compare starts its own processes, with one run on each GPU. Run it without a launcher.",
    )
    check_launch()
    assert job.entries
    return compare(job.settings, job.entries)
