"""`train`: prepare if needed, train, evaluate and export."""

import atexit
from pathlib import Path

from pretrain.commands.prepare import planned, prepared
from pretrain.config import masking_name
from pretrain.settings import TrainSettings
from pretrain.training.devices import leave_process_group
from pretrain.training.job import train
from pretrain.training.run_folder import RunFolder


def run(settings: TrainSettings) -> None:
    assert settings.run.dir is not None
    # Before the ranks connect, so that a long preparation cannot time the others out.
    corpus = prepared(settings)
    plan = planned(settings, corpus)
    atexit.register(leave_process_group)
    train(settings, corpus, plan, masking_name(), RunFolder(Path(settings.run.dir).expanduser()))
