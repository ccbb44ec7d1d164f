"""Building a thesaurus: from a synonym file, or from the nearest neighbours of word vectors."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Ints
from pretrain.boundaries.counting import Reader, count_frequent
from pretrain.masking.replacements import NONE, Thesaurus, Words
from pretrain.tokenization.decoder import TokenDecoder

Vectors = NDArray[np.float32]

MOST_WORDS = 20_000
NEIGHBOURS = 5
_CONTEXT_WORDS = 500
_FEWEST_CONTEXTS = 6  # a word seen three times; fewer give neighbours that are noise
_BLOCK = 512


def frequent_words(read: Reader, unknown_id: int | None) -> Words:
    """Return the text's most frequent words, the commonest first."""
    counted = count_frequent(lambda: (block.words.hashes for block in read()), at_least=1)
    wanted = counted.hashes[np.argsort(-counted.counts, kind="stable")[:MOST_WORDS]]
    tokens_of: dict[int, list[int]] = {}
    for block in read():
        words = block.words
        missing = wanted[~np.isin(wanted, np.fromiter(tokens_of, np.uint64))]
        found = words.find(missing)
        for word, place in zip(missing[found != NONE].tolist(), found[found != NONE], strict=True):
            tokens_of[word] = words.tokens[words.starts[place] :][: words.sizes[place]].tolist()
        if len(tokens_of) == len(wanted):
            break
    return Words.of(
        [tokens_of[word] for word in wanted.tolist() if unknown_id not in tokens_of[word]]
    )


def from_synonyms(groups: Sequence[Sequence[str]], token_decoder: TokenDecoder) -> Thesaurus:
    """Build a thesaurus in which each form of a word, by case or leading space, keeps its form."""

    def tokenised(forms: list[list[str]]) -> Iterator[list[list[int]]]:
        texts = [word for group in forms for word in group]
        encodings = iter(
            token_decoder.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        )
        for group in forms:
            words = (next(encodings).ids for _ in group)
            yield [ids for ids in words if token_decoder.unknown_id not in ids]

    def ids_of(text: str) -> list[int]:
        return list(token_decoder.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    leads = ["", " "] if ids_of("a") != ids_of(" a") else [""]
    cases: list[Callable[[str], str]] = [str]
    if ids_of("a") != ids_of("A"):
        cases += [str.lower, str.capitalize]
    return Thesaurus.from_groups(
        group
        for lead in leads
        for case in cases
        for group in tokenised([[lead + case(word) for word in group] for group in groups])
    )


def context_vectors(read: Reader, words: Words) -> Vectors:
    """Return the positive PMI between each word and the common words just before and after it."""
    contexts = min(_CONTEXT_WORDS, len(words))
    counts = np.zeros((len(words), 2 * contexts), dtype=np.float32)
    for block in read():
        numbers = words.find(block.words.hashes)
        pairs = block.follows[1:] & (numbers[:-1] != NONE) & (numbers[1:] != NONE)
        left, right = numbers[:-1][pairs], numbers[1:][pairs]
        for word, context, shift in ((right, left, 0), (left, right, contexts)):
            cells = (word * 2 * contexts + context + shift)[context < contexts]
            cells, added = np.unique(cells, return_counts=True)
            counts.reshape(-1)[cells] += added
    seen = counts.sum(axis=1, keepdims=True)
    # The usual exponent, which keeps rare contexts from deciding everything.
    weights = counts.sum(axis=0) ** np.float32(0.75) + np.float32(1e-9)
    counts *= (seen >= _FEWEST_CONTEXTS) / np.maximum(seen, 1)
    counts /= weights / weights.sum()
    vectors: Vectors = np.log(np.maximum(counts, 1, out=counts), out=counts)
    return vectors


def nearest_neighbours(words: Words, vectors: Vectors, texts: Sequence[str]) -> Thesaurus:
    """Find each word's nearest words of as many tokens, by cosine. A zero vector has none."""
    norms = np.linalg.norm(vectors, axis=1)
    _, spellings = np.unique([text.strip().casefold() for text in texts], return_inverse=True)
    # Punctuation stands in for punctuation, and a word with a space before it for another.
    shapes = [2 * text[:1].isspace() + any(map(str.isalnum, text)) for text in texts]
    classes = np.where(norms > 0, 4 * words.sizes + np.array(shapes, dtype=np.int64), NONE)
    table: Ints = np.full((len(words), NEIGHBOURS), NONE)
    for members in (np.flatnonzero(classes == each) for each in set(classes.tolist()) - {NONE}):
        directions = vectors[members] / norms[members, None]
        count = min(NEIGHBOURS, len(members))
        for first in range(0, len(members), _BLOCK):
            rows = members[first : first + _BLOCK]
            cosines = directions[first : first + _BLOCK] @ directions.T
            cosines[spellings[rows, None] == spellings[members]] = 0
            best = np.sort(np.argpartition(cosines, -count)[:, -count:])
            alike = np.take_along_axis(cosines, best, axis=1) > 0
            table[rows, :count] = np.where(alike, members[best], NONE)
    return Thesaurus(words, (table != NONE).sum(axis=1), table[table != NONE])
