"""`prepare`: fill the cache with the vocabulary, tokens and boundaries, and describe the corpus."""

from pretrain.data.feed import training_feed
from pretrain.data.preparation import prepared
from pretrain.reports.corpus import show_corpus
from pretrain.reports.terminal import show_facts
from pretrain.settings.train import TrainSettings


def run(settings: TrainSettings) -> None:
    corpus = prepared(settings)
    feed = training_feed(settings, corpus)
    show_corpus(corpus, feed, settings)
    show_facts(feed.coverage.items())
