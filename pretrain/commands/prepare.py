"""`prepare`: fill the cache with all that `train` needs of a corpus, and describe it."""

from typing import Any

from pretrain.config.job import Job
from pretrain.config.train import TrainSettings
from pretrain.reports.summary import show_corpus
from pretrain.reports.terminal import is_first_rank, show_facts
from pretrain.runs.folder import JobFolder
from pretrain.training.build import prepare_embeddings
from pretrain.training.inputs import prepared, training_dataset


def run(job: Job[TrainSettings]) -> dict[str, Any]:
    settings = job.settings
    corpus = prepared(settings, JobFolder(settings.run.dir, "train"))
    dataset = training_dataset(settings, corpus)
    if is_first_rank():
        prepare_embeddings(settings, corpus)
        show_corpus(corpus, dataset, settings)
        show_facts(dataset.coverage.items())
    splits = {"train": corpus.train, "validation": corpus.validation}
    return {"vocab_size": len(corpus.tokenizer), "rows": len(dataset.train.packed)} | {
        name: {"tokens": int(split.counts.sum()), "documents": split.statistics.documents}
        for name, split in splits.items()
    }
