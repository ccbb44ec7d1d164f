"""`train`: prepare if needed, train, evaluate and export."""

from typing import Any

from pretrain.config.compose import masking_name, seconds_since_start
from pretrain.config.train import TrainSettings
from pretrain.runs.folder import models_of, portable_settings
from pretrain.runtime.distributed import leaving_on_exit, ranks_rendezvous
from pretrain.training.build import check_size
from pretrain.training.forecast import forecast
from pretrain.training.inputs import prepared, training_dataset
from pretrain.training.loop import train

# These leave the result alone, but ranks that differed in them would wait for each other for ever.
_IN_STEP = (
    "log_every",
    "eval_every",
    "eval_rows",
    "save_every",
    "stop_after",
    "extend_to",
    "dry_run",
)


def run(settings: TrainSettings) -> dict[str, Any]:
    start_up = seconds_since_start()
    if not settings.model.from_pretrained:
        check_size(settings.model, vocab_size=0)  # before a long preparation
    with ranks_rendezvous(settings.train.timeout_seconds) as identity:
        corpus = prepared(settings)
        dataset = training_dataset(settings, corpus)
        identity |= dataset.fingerprints | portable_settings(settings)
        identity |= {name: model.fingerprint for name, model in models_of(settings).items()}
        identity |= {f"train.{name}": getattr(settings.train, name) for name in _IN_STEP}
        identity["the overlap"] = corpus.overlap  # which takes a while, so it is counted here
    with leaving_on_exit():
        if settings.train.dry_run:
            return forecast(settings, corpus, dataset, start_up)
        return train(settings, corpus, dataset, masking_name())
