"""`prepare`: fill the cache with the vocabulary, tokens and boundaries, and describe the corpus."""

from typing import Any

from pretrain.config.train import TrainSettings
from pretrain.reports.summary import show_corpus
from pretrain.reports.terminal import is_first_rank, show_facts
from pretrain.training.inputs import prepared, training_dataset


def run(settings: TrainSettings) -> dict[str, Any]:
    corpus = prepared(settings)
    dataset = training_dataset(settings, corpus)
    if is_first_rank():
        show_corpus(corpus, dataset, settings)
        show_facts(dataset.coverage.items())
    splits = {"train": corpus.train, "validation": corpus.validation}
    return {"vocab_size": len(corpus.tokenizer), "rows": len(dataset.train.packed)} | {
        name: {"tokens": int(split.counts.sum()), "documents": split.statistics.documents}
        for name, split in splits.items()
    }
