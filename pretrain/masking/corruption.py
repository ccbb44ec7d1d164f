"""What the model is shown in place of each target."""

from enum import IntEnum

import numpy as np

from pretrain.arrays import Flags, Ints, ranges, runs
from pretrain.masking.documents import Documents, Tags, Vocabulary
from pretrain.masking.replacements import NONE, Replacements, Words, word_hashes
from pretrain.masking.strategy import Strategy
from pretrain.seeding import Keys, uniform


class Treatment(IntEnum):
    NO_TARGET = 0
    MASK = 1
    SIMILAR = 2
    RANDOM = 3
    KEPT = 4


def draw_treatments(documents: Documents, targets: Flags, strategy: Strategy) -> Tags:
    """Draw how targets are shown, once for each target, unit or run of targets."""
    where = np.flatnonzero(targets)
    leaders = where
    if strategy.corruption_per != "token":
        if strategy.corruption_per == "unit":
            opens = documents.unit_starts(strategy.unit_kinds)[where]
        else:
            opens = (np.diff(where, prepend=-2) > 1) | (documents.positions[where] == 0)
        firsts, sizes = runs(opens)
        leaders = np.repeat(where[firsts], sizes)
    thresholds = np.cumsum([strategy.mask_share, strategy.similar_share, strategy.random_share])
    draws = uniform(documents.token_keys[leaders], "treatment")
    treatments = np.zeros(len(targets), dtype=np.uint8)
    treatments[where] = Treatment.MASK + np.searchsorted(thresholds, draws, side="right")
    return treatments


def corrupt(
    documents: Documents,
    treatments: Tags,
    strategy: Strategy,
    vocabulary: Vocabulary,
    replacements: Replacements,
) -> Ints:
    """Return the shown tokens. A word without a similar one becomes random, in `treatments` too."""
    shown = np.where(treatments == Treatment.MASK.value, vocabulary.mask_id, documents.tokens)
    if strategy.similar_share:
        thesaurus = replacements.thesaurus
        assert thesaurus is not None
        starts, sizes = _words(documents, treatments == Treatment.SIMILAR.value)
        hashes = word_hashes(documents.tokens[ranges(starts, sizes)], sizes)
        chosen = thesaurus.draw(hashes, uniform(documents.token_keys[starts], "similar word"))
        _write(shown, starts, thesaurus.words, chosen)
        treatments[ranges(starts[chosen == NONE], sizes[chosen == NONE])] = Treatment.RANDOM

    randomised = treatments == Treatment.RANDOM.value
    where = np.flatnonzero(randomised)
    counts = replacements.token_counts if strategy.random_from == "frequency" else None
    shown[where] = _random_ids(documents.token_keys[where], vocabulary, counts)
    if strategy.random_from == "words":
        words = replacements.words
        assert words is not None
        # Where the list has no word of that size, the random tokens stay.
        starts, sizes = _words(documents, randomised)
        draws = uniform(documents.token_keys[starts], "random word")
        _write(shown, starts, words, words.draw(sizes, draws))
    return shown


def _words(documents: Documents, flagged: Flags) -> tuple[Ints, Ints]:
    starts, sizes = runs(documents.unit_starts(("word",)))
    return starts[flagged[starts]], sizes[flagged[starts]]


def _write(shown: Ints, starts: Ints, words: Words, chosen: Ints) -> None:
    found = words[chosen[chosen != NONE]]
    shown[ranges(starts[chosen != NONE], found.sizes)] = found.tokens


def _random_ids(keys: Keys, vocabulary: Vocabulary, counts: Ints | None) -> Ints:
    ids, draws = vocabulary.ordinary_ids, uniform(keys, "random id")
    if counts is None or not (totals := np.cumsum(counts[ids]))[-1]:
        picks: Ints = (draws * len(ids)).astype(np.int64)
    else:
        picks = np.searchsorted(totals, (draws * totals[-1]).astype(np.int64), side="right")
    return ids[picks]
