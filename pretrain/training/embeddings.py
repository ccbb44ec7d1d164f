"""A new model's first embeddings: from the training text's own statistics, or another model's.

Gradient steps reach a rare word seldom. Latent semantic analysis (Deerwester et al., 1990) places
every token by the documents that it occurs in, in seconds.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse
from torch import nn

from pretrain.arrays import Floats, Ints, Span
from pretrain.boundaries.embeddings import word_vectors
from pretrain.cache.entries import cached
from pretrain.config.train import ModelSettings
from pretrain.corpus.documents import DocumentList
from pretrain.corpus.splits import Corpus, Split
from pretrain.errors import require
from pretrain.seeding import key, permute
from pretrain.tokenization.decoder import TokenDecoder

# The analysis reads a sample of so many documents. A longer one counts as several.
MOST_DOCUMENTS, LONGEST_DOCUMENT = 100_000, 512
_SPARE_DIRECTIONS, _ITERATIONS = 32, 4  # of the randomised SVD
_LENGTH = 1.5  # of an embedding: many times the stock one, so that early steps do not erase it
_MOST_UNKNOWN = 0.5

logger = logging.getLogger(__name__)


@torch.no_grad()
def initialise_embeddings(hf_model: Any, settings: ModelSettings, corpus: Corpus) -> None:
    words = hf_model.get_input_embeddings().weight
    free = words.any(dim=0)  # the dimensions that are not reserved for positions
    if settings.embeddings_from:
        vectors = _borrowed(settings.embeddings_from, settings.width, corpus, int(free.sum()))
    elif settings.initialisation == "lsa":
        vectors = latent_semantics(corpus.train, int(free.sum()))
    else:
        return
    known = np.intersect1d(np.flatnonzero(vectors.any(axis=1)), corpus.vocabulary.ordinary_ids)
    directions = vectors[known] / np.linalg.norm(vectors[known], axis=1, keepdims=True)
    if len(known) > 1:
        directions -= directions.mean(axis=0)
    # The random values stay as a small part, which tells apart tokens that always occur together.
    started = words[known]
    started[:, free] += _LENGTH * torch.from_numpy(directions).float()
    growth = _LENGTH / words.norm(dim=1).mean()
    for table in hf_model.base_model.embeddings.modules():
        if isinstance(table, nn.Embedding):
            table.weight *= growth  # so that positions and unknown tokens keep their share
    words[known] = started


def latent_semantics(split: Split, width: int) -> Floats:
    def build(folder: Path) -> None:
        logger.info("Placing the vocabulary by the documents of %s", split.name)
        occurrences = _occurrences(split)
        rarity = np.log((occurrences.shape[0] + 1) / (occurrences.sum(axis=0) + 0.5))
        weighted = occurrences * rarity.astype(np.float32)
        weighted = weighted * (weighted * weighted).sum(axis=1)[:, None] ** -0.5
        # The first direction says only how frequent a token is.
        np.save(folder / "vectors.npy", _column_vectors(weighted.tocsr(), width, skipped=1))

    vectors: Floats = np.load(
        cached("lsa", [split.tokens.key, split.part, width], build, split.tokens.text.location)
        / "vectors.npy"
    )
    return vectors


def _sample(documents: DocumentList) -> Iterator[Span]:
    def blocks() -> Iterator[tuple[Ints, Ints, Ints]]:
        """Yield the documents' spans, with the number of pieces up to each one's end."""
        for block in documents.blocks():
            starts, stops = documents.spans(*block, load=True)
            yield starts, stops, np.cumsum(-((starts - stops) // LONGEST_DOCUMENT))

    total = sum(int(ends[-1]) for *_, ends in blocks())
    chosen = np.sort(permute(np.arange(min(total, MOST_DOCUMENTS)), total, key("lsa")))
    for starts, stops, ends in blocks():
        here, chosen = chosen[chosen < ends[-1]], chosen[chosen >= ends[-1]] - ends[-1]
        owners = ends.searchsorted(here, "right")
        firsts = starts[owners] + LONGEST_DOCUMENT * (here - np.append(0, ends)[owners])
        lasts = np.minimum(firsts + LONGEST_DOCUMENT, stops[owners])
        yield from zip(firsts.tolist(), lasts.tolist(), strict=True)


def _occurrences(split: Split) -> Any:
    """Return a sparse [documents, vocabulary] matrix, with 1 where the token occurs."""
    bags = [np.unique(split.tokens.ids.read(*span)) for span in _sample(split.documents)]
    ids, ends = np.concatenate(bags, dtype=np.int32), np.cumsum([0, *map(len, bags)])
    return sparse.csr_array(
        (np.ones(len(ids), np.float32), ids, ends), (len(bags), len(split.counts))
    )


def _borrowed(name: str, model_width: int, corpus: Corpus, width: int) -> Floats:
    """Take another model's embeddings. A token that it lacks gets the mean of its pieces."""
    ids, token_decoder = range(len(corpus.tokenizer)), TokenDecoder(corpus.tokenizer)
    texts = [token_decoder.text(np.array([index])) for index in ids]
    vectors = word_vectors(name, texts, corpus.tokenizer.convert_ids_to_tokens(ids))
    require(
        vectors.shape[1] >= model_width,
        f"model.embeddings_from: the embeddings of {name} are {vectors.shape[1]} wide, and "
        f"model.width is {model_width}. Name a model that is at least as wide.",
    )
    unknown = corpus.train.counts[~vectors.any(axis=1)].sum() / corpus.train.counts.sum()
    require(
        unknown <= _MOST_UNKNOWN,
        f"model.embeddings_from: {name} does not know {unknown:.0%} of the tokens in "
        f"{corpus.train.name}. Name a model of the text's language.",
    )
    return _column_vectors(vectors.T, width)


def _column_vectors(matrix: Any, width: int, skipped: int = 0) -> Floats:
    """Return the leading right singular vectors, times their values' roots: [columns, width]."""
    random = np.random.default_rng(key("directions"))
    basis = random.standard_normal((matrix.shape[1], width + skipped + _SPARE_DIRECTIONS))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr((matrix.T @ (matrix @ basis.astype(np.float32))).astype(float)).Q
    projected = matrix @ basis.astype(np.float32)
    squares, turn = np.linalg.eigh(projected.T.astype(float) @ projected)
    leading = np.flatnonzero(squares > 1e-6 * squares[-1])[::-1][skipped : skipped + width]
    directions = basis @ turn[:, leading]
    # A rotation that follows the directions spreads them evenly over the dimensions, and undoes
    # the arbitrary signs that the decomposition gives them.
    rotation = linalg.polar(directions.T @ random.standard_normal((len(basis), width)))[0]
    vectors: Floats = directions * squares[leading] ** 0.25 @ rotation
    vectors[np.asarray(abs(matrix).sum(axis=0)) == 0] = 0
    return vectors
