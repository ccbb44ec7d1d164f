"""Preparing a run's corpus and dataset from its settings."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from pretrain.arrays import IGNORED
from pretrain.boundaries.coverage import plan_masking
from pretrain.boundaries.sources import BoundarySources, check_files
from pretrain.boundaries.tags import SENTENCES, tags_output
from pretrain.config.train import TrainSettings
from pretrain.corpus.passes import Output
from pretrain.corpus.splits import Corpus, Split, prepare_corpus
from pretrain.corpus.text import Text
from pretrain.data.dataset import MaskedRows, PretrainingDataset
from pretrain.data.rows import RowSource
from pretrain.data.sampler import ROUND, Mixture
from pretrain.errors import require
from pretrain.files import digest
from pretrain.masking.documents import Vocabulary
from pretrain.masking.own_rule import refresh_rule
from pretrain.masking.strategy import Strategy
from pretrain.model.architectures import architecture_of, check_trainable
from pretrain.model.hf_io import check_masked_lm, load_config
from pretrain.model.version import ModelVersion
from pretrain.objectives.auxiliary.shared_tokens import objective_for
from pretrain.objectives.base import Objective, objective_of
from pretrain.runs.folder import JobFolder
from pretrain.runs.record import GIVEN_VOCABULARY, model_fingerprint_name
from pretrain.seeding import key
from pretrain.tokenization.backend import serialised, text_tokenizer
from pretrain.tokenization.casing import lowercases
from pretrain.tokenization.saved import config_and_tokenizer, load_tokenizer, stored_tokenizer
from pretrain.tokenization.training import trained_tokenizer
from pretrain.training.checkpoints import folder_with_tokenizer
from pretrain.training.new_words import with_new_words

_PROBED_ROWS = 256


def training_dataset(settings: TrainSettings, corpus: Corpus) -> PretrainingDataset:
    objective = objective_for(settings, corpus)
    boundaries = boundaries_of(settings.masking, corpus)
    ids = corpus.vocabulary
    dataset = dataset_of(corpus.train, boundaries, objective, ids, settings.seed, training=True)
    validation = None
    if not objective.plain or not settings.masking.mask_share:
        split = corpus.validation
        unit_tags = {
            kind: boundaries.tags_of(kind, split.tokens).tags for kind in dataset.train.unit_tags
        }
        rows, _ = objective.source(split, boundaries, training=False)
        validation = MaskedRows(rows, dataset.train.masker, objective, key("evaluation"), unit_tags)
    fingerprints = corpus.fingerprints | dataset.fingerprints
    return replace(dataset, fingerprints=fingerprints, validation=validation)


def boundaries_of(strategy: Strategy, corpus: Corpus) -> BoundarySources:
    tokens = corpus.mined
    return BoundarySources(strategy, corpus.tokenizer, lambda: tokens)


def dataset_of(
    split: Split,
    boundaries: BoundarySources,
    objective: Objective,
    vocabulary: Vocabulary,
    seed: int,
    training: bool,
) -> PretrainingDataset:
    """Make a split's masked rows. In `training`, useless sources and pairs are refused."""
    rows, coverage = objective.source(split, boundaries, training)
    plan = plan_masking(boundaries, vocabulary, split.tokens, training)
    masked = MaskedRows(rows, plan.masker, objective, seed, plan.unit_tags, _mixture(split, rows))
    fingerprints = plan.fingerprints | (_of_own_rule(masked) if training else {})
    return PretrainingDataset(masked, plan.coverage | coverage, fingerprints)


def _of_own_rule(rows: MaskedRows) -> dict[str, str | None]:
    """Fingerprint a user's rule by what it chooses, so that its code may move in mid-run."""
    strategy = rows.masker.strategy
    if not strategy.has_own_rule:
        return {}
    documents = replace(rows, seed=0).examples(np.arange(_PROBED_ROWS)).documents
    first, again = (rows.masker(documents).labels for _ in range(2))
    require(
        np.array_equal(first, again),
        f"masking.selection={strategy.selection} chose differently for the same text, so a run "
        "could not be repeated or resumed. Draw only from the generator that it is given.",
    )
    require(
        (first != IGNORED).any(),
        f"masking.selection={strategy.selection} chose no token in {_PROBED_ROWS} rows.",
    )
    return {"what masking.selection chooses": digest(first.tolist())}


def _mixture(split: Split, rows: RowSource) -> Mixture | None:
    """Weight the sources. A row belongs to the source in which it begins."""
    text = split.tokens.text
    if text.settings.weights is None:
        return None
    firsts = [
        bisect_left(range(len(rows)), start, key=rows.first_token)
        for start in split.tokens.source_starts
    ]
    mixture = Mixture(np.diff(firsts, append=len(rows)), text.settings.weights)
    for source, size, quota in zip(text.sources, mixture.sizes, mixture.quotas, strict=True):
        require(size, f"{source.name} has too little text to fill a row, so it cannot be weighted.")
        require(quota, f"data.weights gives {source.name} under one row in {ROUND:,}. Raise it.")
    return mixture


def named_tokenizer(settings: TrainSettings) -> Any | None:
    """Check any starting model, and load the tokenizer that the run is given."""
    lowercase = settings.tokenizer.lowercase
    if name := settings.model.from_pretrained:
        check_masked_lm(name, load_config(name))
        config, tokenizer = config_and_tokenizer(name, lowercase)
        check_trainable(name, config)
        objective_of(settings).check_architecture(architecture_of(config))
    elif settings.tokenizer.name:
        tokenizer = load_tokenizer(settings.tokenizer.name, lowercase)
    if not settings.named_tokenizer:
        return None
    if settings.tokenizer.new_words:
        return with_new_words(tokenizer, settings)
    return tokenizer


def new_tokenizer(settings: TrainSettings, text: Text, also: str = "") -> Any:
    """Train the run's tokenizer. One that replaces a model's keeps that one's casing and inputs."""
    wanted, name = settings.tokenizer, settings.model.from_pretrained
    if not name:
        return trained_tokenizer(text, wanted, also)
    _, old = config_and_tokenizer(name, wanted.lowercase)
    new = trained_tokenizer(text, replace(wanted, cased=wanted.cased or not lowercases(old)), also)
    new.model_input_names = old.model_input_names
    return new


def models_of(settings: TrainSettings) -> dict[str, ModelVersion]:
    """Return the models that a run reads, by the names of their fingerprints."""
    keys = (
        "model.from_pretrained",
        "model.embeddings_from",
        "masking.tagger",
        "masking.embeddings",
    )
    named = {key: attrgetter(key)(settings) for key in keys}
    helpers = objective_of(settings).helper_models(settings)
    named |= {f"the {loss} loss": name for loss, name in helpers.items()}
    return {model_fingerprint_name(key): ModelVersion(name) for key, name in named.items() if name}


def _tokenizer_of_run(run: JobFolder, named: Any | None, origin: str | None) -> Any | None:
    """Return the tokenizer that a run began with, since today's could differ from it."""
    folder = folder_with_tokenizer(run) if run.stored() else None
    if folder is None:
        return named
    stored = stored_tokenizer(folder, origin)
    if named is None or serialised(text_tokenizer(named)) != serialised(text_tokenizer(stored)):
        return stored
    return named


def prepared(settings: TrainSettings, run: JobFolder | None = None) -> Corpus:
    """Read and tokenise the corpus. If the `run` has stored a tokenizer, that one is used."""
    check_files(settings.masking)  # before a long tokenisation
    if settings.masking.has_own_rule:
        refresh_rule(settings.masking.selection)

    def along(tokenizer: Any) -> list[Output]:
        """Return the tags that need only the text, which are made in the tokens' own pass."""
        sources = BoundarySources(settings.masking, tokenizer, None)
        pairs = objective_of(settings).reads_sentences
        wanted = ([sources.words] if settings.masking.unit_kinds else []) + (
            [SENTENCES] if pairs else []
        )
        return list(map(tags_output, wanted))

    named = named_tokenizer(settings)
    tokenizer = _tokenizer_of_run(run, named, settings.named_tokenizer) if run else named
    corpus = prepare_corpus(settings.data, tokenizer, partial(new_tokenizer, settings), along)
    # Mined words follow from the text, as a trained vocabulary does.
    given = None if named is None or settings.tokenizer.words_to_mine else digest(named.get_vocab())
    return replace(corpus, fingerprints=corpus.fingerprints | {GIVEN_VOCABULARY: given})
