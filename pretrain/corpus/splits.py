"""A corpus: its tokenizer, and its training and validation splits, read from the cache."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.arrays import Floats, Ints
from pretrain.cache.fingerprints import FileVersion
from pretrain.config.data import USUAL_PAIR_FIELD, DataSettings, TokenizerSettings
from pretrain.corpus.documents import DocumentList, Listed, Shortened
from pretrain.corpus.duplicates import Distinct
from pretrain.corpus.holdout import held_out_ends
from pretrain.corpus.passes import Output
from pretrain.corpus.statistics import CorpusStatistics
from pretrain.corpus.text import Text
from pretrain.corpus.tokens import Tokens, tokenise
from pretrain.errors import require
from pretrain.files import digest
from pretrain.masking.documents import Vocabulary
from pretrain.runs.record import TOKENS, TRAINING_TEXT, VALIDATION_TEXT
from pretrain.tokenization.training import trained_tokenizer

_NOTABLY_MANY_SKIPPED = 0.1


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    name: str
    tokens: Tokens  # the whole text that it is a part of
    part: object  # which one, for the cache
    documents: DocumentList
    counts: Ints  # of each token id
    row_length: int

    @cached_property
    def statistics(self) -> CorpusStatistics:
        return CorpusStatistics(
            self.documents, [self.tokens.key, self.part], self.tokens.text.location
        )

    def unknown_share(self, tokenizer: Any) -> float:
        unknown = tokenizer.unk_token_id
        return 0.0 if unknown is None else float(self.counts[unknown] / self.counts.sum())


@dataclass(frozen=True)
class Corpus:
    tokenizer: Any
    vocabulary: Vocabulary
    train: Split
    validation: Split
    fingerprints: dict[str, str | None]  # what must be unchanged for a run to resume
    mined: Tokens  # the text that phrases, collocations and similar words come from
    general: Split | None = None  # the text of `data.general`

    @property
    def files(self) -> list[FileVersion]:
        texts = self.train.tokens.text, self.validation.tokens.text, self.mined.text
        return list(dict.fromkeys(file for text in texts for file in text.files))

    @cached_property
    def overlap(self) -> int:
        """The number of validation documents that are trained on."""
        return self.validation.statistics.shared_with(self.train.statistics)

    @property
    def log_prior(self) -> Floats:
        """The log of each token's frequency in the training text, with one added to each count."""
        smoothed = self.train.counts + 1.0
        log_shares: Floats = np.log(smoothed / smoothed.sum())
        return log_shares


def prepare_corpus(
    settings: DataSettings,
    tokenizer: Any | None,
    train_tokenizer: Callable[[Text], Any] = lambda text: trained_tokenizer(
        text, TokenizerSettings()
    ),
    along: Callable[[Any], Sequence[Output]] = lambda _: (),
) -> Corpus:
    """Tokenise and split the text. `along` names what else the same pass should write."""
    validation_text, set_aside = None, set[Path]()
    if settings.validation is not None:
        validation_text = Text.find("data.validation", settings.validation, settings)
        if settings.holdout == "grouped":
            set_aside = {file.path.resolve() for file in validation_text.files}
    train_text = Text.find("data.train", settings.train, settings, set_aside)
    if tokenizer is None:
        tokenizer = train_tokenizer(train_text)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)

    outputs = along(tokenizer)
    tokens = tokenise(train_text, tokenizer, outputs)
    if settings.deduplicate:
        tokens = Distinct(tokens)
    if validation_text is None:
        train, validation = _hold_out(tokens, settings)
    else:
        train = whole_split(tokens, settings)
        validation = whole_split(tokenise(validation_text, tokenizer), settings)
    for split in (train, validation) if validation_text else (train,):
        check_text(split, tokenizer, settings)
    fingerprints = {
        TRAINING_TEXT: train_text.content,
        VALIDATION_TEXT: validation_text.content if validation_text else None,
        TOKENS: digest([tokenizer.get_vocab(), tokens.counts.tolist()]),
    }
    mined = tokens
    if settings.mine_from is not None:
        mined = tokenise(
            Text.find("data.mine_from", settings.mine_from, settings), tokenizer, outputs
        )
        fingerprints["the text in data.mine_from"] = mined.text.content
    general = _general_text(settings, tokenizer) if settings.general else None
    return Corpus(tokenizer, vocabulary, train, validation, fingerprints, mined, general)


def _general_text(settings: DataSettings, tokenizer: Any) -> Split:
    """Read `data.general` with the default settings, since it is of another source."""
    reading = DataSettings(max_length=settings.max_length, workers=settings.workers)
    text = Text.find("data.general", settings.general, reading)
    check_text(split := whole_split(tokenise(text, tokenizer), reading), tokenizer, reading, False)
    return split


def scored_alone(settings: DataSettings, tokenizer: Any) -> Corpus:
    """Return a corpus of the validation text alone, which then gives the frequencies too."""
    text = Text.find("data.validation", settings.validation, settings)
    split = whole_split(tokenise(text, tokenizer), settings)
    check_text(split, tokenizer, settings)
    fingerprints: dict[str, str | None] = {VALIDATION_TEXT: text.content}
    return Corpus(
        tokenizer, Vocabulary.from_tokenizer(tokenizer), split, split, fingerprints, split.tokens
    )


def check_text(split: Split, tokenizer: Any, settings: DataSettings, refuse: bool = True) -> None:
    """Tell of what reading and tokenising have lost."""
    tokens = split.tokens
    name, lost = tokens.text.name, tokens.lost
    tokens.log.show(name)
    require(
        tokens.has_pairs or not refuse or settings.pair_field in (None, USUAL_PAIR_FIELD),
        f"data.pair_field is {settings.pair_field!r}, and {name} is read as plain text, which has "
        "no fields. Name a table's columns with data.columns, or its format with data.format.",
    )
    if (share := split.unknown_share(tokenizer)) > settings.max_unknown_share:
        message = (
            f"{share:.1%} of the tokens in {split.name} are {tokenizer.unk_token}: the vocabulary "
            "does not fit this text. Use a tokenizer made for its language, check data.encoding, "
            "give a trained model a new vocabulary with tokenizer.replace=true, or allow it with "
            "data.max_unknown_share=1."
        )
        require(not refuse, f"{message}\n{lost.summary(name, tokenizer)}")
        logger.warning("%s", message)
    lost.warn(name, tokenizer)
    if tokens.skipped > _NOTABLY_MANY_SKIPPED * tokens.document_count:
        logger.warning(
            "%s rows of %s have no text, and are skipped. Check data.text_field.",
            f"{tokens.skipped:,}",
            name,
        )


def whole_split(tokens: Tokens, settings: DataSettings) -> Split:
    name, length = tokens.text.name, settings.max_length
    return Split(name, tokens, tokens.selection, tokens.documents, tokens.counts, length)


def _hold_out(tokens: Tokens, settings: DataSettings) -> tuple[Split, Split]:
    name, share, length = tokens.text.name, settings.validation_share, settings.max_length
    indices, starts, stops = (ends := held_out_ends(tokens, share, settings.holdout == "grouped")).T
    held_out_ids = np.concatenate([tokens.ids.load(*span) for span in ends[:, 1:].tolist()])
    require(
        len(held_out_ids) < tokens.counts.sum(),
        f"{name} is too short to hold a part out. Add text, or give data.validation.",
    )
    counts = np.bincount(held_out_ids, minlength=len(tokens.counts))
    kept, held_out = (
        [tokens.selection, part, share, settings.holdout] for part in ("kept", "held out")
    )
    rest = Shortened(tokens.documents, indices.copy(), starts, tokens.hash_of)
    spans = Listed(starts, stops, tokens.hash_of)
    return (
        Split(name, tokens, kept, rest, tokens.counts - counts, length),
        Split("a held-out part of it", tokens, held_out, spans, counts, length),
    )
