"""Next-sentence and sentence-order prediction: a label at [CLS] for the row's two segments."""

from pretrain.data.rows import Examples, Rows, blank
from pretrain.masking.vocabulary import Vocabulary


def with_pair_labels(rows: Rows, examples: Examples, _: Vocabulary) -> Rows:
    assert examples.pair_labels is not None
    labels = blank(rows, "pair_labels")
    labels[:, 0] = examples.pair_labels
    return rows | {"pair_labels": labels}
