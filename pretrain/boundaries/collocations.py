"""Mining a corpus for the word n-grams that belong together, and finding them in text."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pretrain.arrays import Floats, Ints
from pretrain.boundaries.counting import Counts, Reader, TokenBlock, ngram_hashes
from pretrain.masking.documents import INSIDE, Tags
from pretrain.masking.replacements import NONE, look_up
from pretrain.seeding import Keys
from pretrain.tokenization.encoded import Encoded, tags_of_tokens, without_overlaps

# Of a list of collocations, the share that has each number of words.
LIST_SHARES = {2: 0.5, 3: 0.25, 4: 0.125, 5: 0.125}
LONGEST_LIST = 800_000
COLLOCATION_COUNT = 11
COLLOCATION_COVERAGE = 0.5
PHRASE_COUNT = 3
PHRASE_STRENGTH = 0.5


class Scored(NamedTuple):
    """The frequent n-grams of one length."""

    hashes: Keys
    log_shares: Floats  # log p(n-gram)
    pmi: Floats  # at the weakest way of cutting it into parts


@dataclass(frozen=True)
class Collocations:
    hashes: Keys  # sorted

    def __call__(self, encoded: Encoded, words: Tags) -> Tags:
        return self.tags(TokenBlock(encoded.ids, words))

    def tags(self, block: TokenBlock) -> Tags:
        starts, stops = [], []
        for length in LIST_SHARES:
            firsts, hashes = block.ngrams(length)
            starts.append(firsts[look_up(self.hashes, hashes) != NONE])
            stops.append(starts[-1] + length)
        origins = np.flatnonzero(~block.follows)
        firsts, ends = without_overlaps(np.concatenate(starts), np.concatenate(stops), origins)
        edges = np.append(block.words.starts, len(block.ids))
        return tags_of_tokens(edges[firsts], edges[ends], len(block.ids))


def mine_phrases(by_length: dict[int, Scored]) -> Collocations:
    """Select the n-grams with a high normalised PMI. It is 1 for words that always go together."""
    scored = by_length.values()
    strong = [each.hashes[each.pmi >= -PHRASE_STRENGTH * each.log_shares] for each in scored]
    return Collocations(np.sort(np.concatenate(strong)))


def mine_collocations(by_length: dict[int, Scored], sample: TokenBlock) -> Collocations:
    """Make PMI masking's list: the best of each length, until they cover half of the sample."""
    hashes, turns = [], []
    for length, scored in by_length.items():
        # Squaring the n-gram's probability favours frequent ones, as the published lists do.
        ranked = np.argsort(-(scored.pmi + scored.log_shares), kind="stable")
        hashes.append(scored.hashes[ranked[scored.pmi[ranked] > 0]])
        turns.append(np.arange(1, len(hashes[-1]) + 1) / LIST_SHARES[length])
    merged = np.concatenate(hashes)[np.argsort(np.concatenate(turns), kind="stable")]

    low, high = 0, min(len(merged), LONGEST_LIST)
    while high - low > max(1, high // 100):
        middle = (low + high) // 2
        covered = Collocations(np.sort(merged[:middle])).tags(sample) & INSIDE != 0
        low, high = (middle, high) if covered.mean() < COLLOCATION_COVERAGE else (low, middle)
    return Collocations(np.sort(merged[:high]))


def words_of(read: Reader, length: int, hashes: Keys) -> Keys:
    """Return the hashes of the n-grams' words, as [length, n-grams]."""
    words = np.zeros((length, len(hashes)), dtype=np.uint64)
    for block in read() if len(hashes) else ():
        starts, seen = block.ngrams(length)
        order = np.argsort(seen)  # a large table is searched faster in order
        starts, found = starts[order], look_up(hashes, seen[order])
        for place in range(length):
            words[place, found[found != NONE]] = block.words.hashes[starts[found != NONE] + place]
    return words


def score(words: Keys, counted: dict[int, Counts], total: int) -> Scored:
    length = len(words)
    hashes, counts = counted[length]

    def log_share(start: int, stop: int) -> Floats:
        # A part is at least as frequent as the whole, even if its counter was given up.
        part: Ints = np.maximum(counted[stop - start].of(ngram_hashes(words[start:stop])), counts)
        return np.log(part / total)

    # likeliest[k]: the highest product of probabilities over all cuts of the first k words.
    likeliest = [np.zeros(len(hashes))]
    for stop in range(1, length + 1):
        cuts = range(1 if stop == length else 0, stop)
        likeliest.append(np.max([likeliest[cut] + log_share(cut, stop) for cut in cuts], axis=0))
    whole = np.log(counts / total)
    return Scored(hashes, whole, whole - likeliest[-1])
