"""What `wandb agent` tells the process that it starts."""

import os
import re

SWEEP_VARIABLES = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH")


def sweep_run_id() -> str | None:
    """Return the run id that a W&B agent has set. In a sweep, W&B accepts no other."""
    given = os.environ.get("WANDB_RUN_ID", "")
    return given if os.environ.get("WANDB_SWEEP_ID") and re.fullmatch(r"[\w.-]+", given) else None


def new_run_id() -> str:
    return sweep_run_id() or os.urandom(6).hex()
