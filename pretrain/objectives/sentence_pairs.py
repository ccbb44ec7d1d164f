"""Next-sentence and sentence-order prediction: a label at [CLS] for the row's two segments."""

from enum import IntEnum

from pretrain.masking.vocabulary import Vocabulary
from pretrain.objectives.rows import Examples, Rows, blank

PAIR_STRUCTURE_TOKENS = 3


class Pairing(IntEnum):
    """What becomes of a stretch of sentences."""

    NEXT_SENTENCE = 0  # two sides; half the time the second is foreign
    SENTENCE_ORDER = 1  # two sides; half the time they trade places
    CONSECUTIVE = 2  # two sides as they stand, with no label
    WHOLE = 3  # one side


def with_pair_labels(rows: Rows, examples: Examples, _: Vocabulary) -> Rows:
    assert examples.pair_labels is not None
    labels = blank(rows, "pair_labels")
    labels[:, 0] = examples.pair_labels
    return rows | {"pair_labels": labels}
