"""Any strategy on plain arrays of token ids. Importing this does not import torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pretrain.arrays import IGNORED, Ints, places, runs
from pretrain.config.presets import load_strategy
from pretrain.errors import require
from pretrain.masking.documents import INSIDE, JOINED, Documents, Tags, Vocabulary, special_ids_of
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.replacements import Replacements, Thesaurus, Words
from pretrain.masking.strategy import SOURCES, Strategy
from pretrain.seeding import Keys, derive, key


class MaskedIds(NamedTuple):
    input_ids: Ints
    labels: Ints  # the original id at a target, and -100 elsewhere


class Masker:
    """Masks rows of ids. `docs/api.md` describes the arguments."""

    def __init__(
        self,
        strategy: str,
        *,
        vocab_size: int,
        mask_id: int,
        special_ids: Iterable[int],
        seed: int = 0,
        similar_words: Iterable[Iterable[Sequence[int]]] | None = None,
        **settings: Any,
    ) -> None:
        chosen = load_strategy(strategy, **settings)
        for source in SOURCES:
            require(
                getattr(chosen, source) is None,
                f"{source} is read with a tokenizer: use Masker.from_tokenizer.",
            )
        require(
            (similar_words is None) == (not chosen.similar_share),
            "similar_words, groups of words as lists of ids, goes with a strategy that has a "
            "similar_share, and such a strategy needs it (or Masker.from_tokenizer).",
        )
        special = {mask_id, *special_ids}
        require(
            special < set(range(vocab_size)),
            f"mask_id and special_ids must be some of the ids from 0 to {vocab_size - 1}.",
        )
        # Rows arrive laid out, so the ids of the structure tokens are never asked for.
        ordinary = np.setdiff1d(np.arange(vocab_size), list(special))
        vocabulary = Vocabulary(mask_id, IGNORED, IGNORED, IGNORED, ordinary)
        thesaurus = None if similar_words is None else Thesaurus.from_groups(similar_words)
        masker = DocumentMasker(chosen, vocabulary, Replacements(thesaurus=thesaurus))
        self._set_up(masker, vocab_size, special, seed, find_units=None)

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        strategy: str,
        *,
        corpus: str | PathLike[str] | Sequence[str] | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> Self:
        """Return a masker that finds words, phrases and entities itself, from the ids."""
        from pretrain.api.unit_finder import sources_for  # only now: it loads the data libraries

        chosen = load_strategy(strategy, **settings)
        for source, reason in chosen.unused().items():
            is_set = getattr(chosen, source.removeprefix("masking.")) is not None
            require(not is_set, f"{source} is set, but this masking would not use it: {reason}.")
        vocabulary = Vocabulary.from_tokenizer(tokenizer)
        find_units, replacements = sources_for(chosen, tokenizer, corpus)
        # An unknown token stands for text, as it does in `pretrain train`.
        special = special_ids_of(tokenizer) - {tokenizer.unk_token_id} | {vocabulary.pad_id}
        size = max(tokenizer.get_vocab().values()) + 1
        self = cls.__new__(cls)
        self._set_up(
            DocumentMasker(chosen, vocabulary, replacements), size, special, seed, find_units
        )
        return self

    def _set_up(
        self,
        masker: DocumentMasker,
        vocab_size: int,
        special: set[int],
        seed: int,
        find_units: Callable[[Ints, Ints], dict[str, Tags]] | None,
    ) -> None:
        self._masker, self._seed, self._find_units = masker, seed, find_units
        self._is_content = np.ones(vocab_size, dtype=bool)
        self._is_content[list(special)] = False

    @property
    def _strategy(self) -> Strategy:
        return self._masker.strategy

    def __call__(
        self,
        input_ids: ArrayLike,
        *,
        epoch: ArrayLike = 0,
        indices: ArrayLike | None = None,
        word_ids: ArrayLike | None = None,
        span_ids: ArrayLike | None = None,
        protected: ArrayLike | None = None,
        progress: float | None = None,
    ) -> MaskedIds:
        """Mask the rows. A row's mask depends on the seed, the epoch, its index and its content."""
        given = _integers("input_ids", input_ids)
        require(given.ndim in (1, 2), "input_ids must be one row of ids, or rows of equal length.")
        require(
            not given.size or (given.min() >= 0 and given.max() < len(self._is_content)),
            f"input_ids must lie from 0 to {len(self._is_content) - 1}, the vocabulary's last id.",
        )
        require(
            progress is not None or not self._strategy.scheduled,
            "This strategy changes during training. Pass progress, from 0 at the first step to 1.",
        )
        rows = np.atleast_2d(given)
        content = self._is_content[rows]
        if protected is not None:
            content &= ~_like(given, "protected", np.asarray(protected, dtype=bool))
        shown, labels = rows.copy(), np.full(rows.shape, IGNORED)
        if content.any():
            documents = self._documents(rows, content, epoch, indices)
            known = {"word_ids": word_ids, "span_ids": span_ids}
            joins = {
                name: _tags(_like(given, name, np.array(ids, dtype=float))[content])
                for name, ids in known.items()
                if ids is not None
            }
            documents = replace(documents, tags=self._unit_tags(documents, joins))
            masked = self._with_stand_ins(documents)(documents, progress or 0.0)
            shown[content], labels[content] = masked.input_ids, masked.labels
        return MaskedIds(shown.reshape(given.shape), labels.reshape(given.shape))

    def _documents(
        self, rows: Ints, content: Any, epoch: ArrayLike, indices: ArrayLike | None
    ) -> Documents:
        """Divide the rows into documents at their special tokens."""
        opens = content.copy()
        opens[:, 1:] &= ~content[:, :-1]
        tokens, (starts, lengths) = rows[content], runs(opens[content])
        per_row = opens.sum(axis=1)
        numbers = np.arange(len(rows)) if indices is None else _integers("indices", indices)
        epochs = _integers("epoch", epoch)
        require(
            numbers.size == len(rows) and epochs.size in (1, len(rows)),
            f"Give {len(rows)} indices, one for each row, and one epoch or as many.",
        )
        if copies := self._strategy.copies:
            epochs = epochs % copies
        row_keys: Keys = derive(derive(key(self._seed, "mask"), epochs), numbers)
        keys = derive(np.repeat(row_keys, per_row), places(per_row))
        # With the content in the key, the first rows of two batches do not share a mask.
        weights = derive(key("content"), np.arange(rows.shape[1]))[places(lengths)]
        sums = np.add.reduceat(weights * tokens.view(np.uint64), starts)
        return Documents(tokens, lengths, derive(keys, sums))

    def _unit_tags(self, documents: Documents, given: dict[str, Tags]) -> dict[str, Tags]:
        names = {
            kind: "word_ids" if kind == "word" else "span_ids" for kind in self._strategy.unit_kinds
        }
        require(
            given.keys() <= set(names.values()),
            f"This strategy's unit is {self._strategy.unit}, so it would not use "
            f"{' or '.join(given.keys() - set(names.values()))}.",
        )
        missing = set(names.values()) - given.keys()
        found = {}
        if missing:
            require(
                self._find_units,
                f"This strategy needs {' and '.join(sorted(missing))}. Pass them, or build the "
                "masker with Masker.from_tokenizer.",
            )
            assert self._find_units is not None
            found = self._find_units(documents.tokens, documents.lengths)
        return found | {kind: given[name] for kind, name in names.items() if name in given}

    def _with_stand_ins(self, documents: Documents) -> DocumentMasker:
        """Return a masker that, without a corpus, draws its replacements from the batch."""
        at_hand, source = self._masker.replacements, self._strategy.random_from
        if source == "frequency" and at_hand.token_counts is None:
            counts = np.bincount(documents.tokens, minlength=len(self._is_content))
            return replace(self._masker, replacements=replace(at_hand, token_counts=counts))
        if source == "words" and at_hand.words is None:
            words = Words(documents.tokens, runs(documents.unit_starts(("word",)))[1])
            ordinary = np.isin(words.tokens, self._masker.vocabulary.ordinary_ids)
            words = words[np.flatnonzero(np.logical_and.reduceat(ordinary, words.starts))]
            return replace(self._masker, replacements=replace(at_hand, words=words))
        return self._masker


def _integers(name: str, values: ArrayLike) -> Ints:
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.asarray(None)
    require(
        array.dtype.kind in "iu" or not array.size,
        f"{name} must hold whole numbers, in rows of equal length: pad them with a special id.",
    )
    return array.astype(np.int64, copy=False)


def _like(input_ids: Ints, name: str, array: Any) -> Any:
    require(array.shape == input_ids.shape, f"{name} must have the shape of input_ids.")
    return np.atleast_2d(array)


def _tags(unit_ids: Any) -> Tags:
    """Tag each run of equal ids as a unit. A negative id, or None (here NaN), is in no unit."""
    inside = unit_ids >= 0
    joined = inside & (np.diff(unit_ids, prepend=np.nan) == 0)
    tags: Tags = (inside * INSIDE | joined * JOINED).astype(np.uint8)
    return tags
