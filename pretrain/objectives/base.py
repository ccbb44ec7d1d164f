"""The objectives, each as what it adds to masked language modelling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pretrain.arrays import Ints
from pretrain.data.pairs import Pairing
from pretrain.data.rows import Examples, Rows, mlm_rows
from pretrain.masking.masker import Masked
from pretrain.masking.vocabulary import Vocabulary
from pretrain.objectives import unilm
from pretrain.objectives.mass import with_decoding_side
from pretrain.objectives.permutation import with_query_stream
from pretrain.objectives.sentence_pairs import with_pair_labels
from pretrain.objectives.span_boundaries import with_boundaries
from pretrain.seeding import Keys


@dataclass(frozen=True)
class Objective:
    name: str
    complete: Callable[[Rows, Examples, Vocabulary], Rows] | None = None
    pairings: Callable[[Keys], Ints] | None = None  # from row keys, if rows hold sentence pairs
    heads: tuple[str, ...] = ()  # beside the one for tokens
    segments: int = 1
    fills_blanks: bool = True  # whether it teaches the model to answer at a [MASK] in the text

    def rows(self, examples: Examples, masked: Masked, length: int, vocabulary: Vocabulary) -> Rows:
        joined = self.pairings is not None
        rows = mlm_rows(examples.documents, masked, examples.per_row, length, vocabulary, joined)
        return self.complete(rows, examples, vocabulary) if self.complete else rows


def _always(pairing: Pairing, row_keys: Keys) -> Ints:
    return np.full(len(row_keys), pairing)


MLM = Objective("mlm")
OBJECTIVES = {
    objective.name: objective
    for objective in (
        MLM,
        *(
            Objective(name, with_pair_labels, partial(_always, pairing), ("pair",), segments=2)
            for name, pairing in (
                ("mlm_nsp", Pairing.NEXT_SENTENCE),
                ("mlm_sop", Pairing.SENTENCE_ORDER),
            )
        ),
        Objective("mlm_sbo", with_boundaries, heads=("boundary",)),
        Objective("permutation", with_query_stream, fills_blanks=False),
        Objective("mass", with_decoding_side, segments=2, fills_blanks=False),
        Objective("unilm", unilm.with_modes, unilm.pairings_of, ("pair",), unilm.SEGMENTS),
    )
}
