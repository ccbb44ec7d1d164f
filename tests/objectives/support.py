import numpy as np

from pretrain.boundaries.sources import BoundarySources
from pretrain.objectives.base import objective_named
from pretrain.training.inputs import dataset_of
from tests.data.support import corpus_of
from tests.support import preset

FIRST_WORD = 5  # the id of w0
MASKINGS = {
    "permutation": preset("xlnet", rate=0.3, mask_share=0, random_share=0),
    "mass": preset("mass"),
    "mlm_sbo": preset("span", rate=0.3),
    "unilm": preset("unilm"),
}


def sentences(documents):
    """`documents` lists the lengths of each one's sentences. No word occurs twice."""
    words = (f"w{index}" for index in range(3000))
    blocks = ([" ".join(next(words) for _ in range(n)) for n in each] for each in documents)
    return "\n\n".join("\n".join(block) for block in blocks)


def dataset_for(objective, folder, documents, length, masking=None, training=False):
    corpus = corpus_of(folder, sentences(documents), max_length=length, documents="blocks")
    strategy = masking or MASKINGS.get(objective, preset("dynamic", rate=0.3))
    boundaries = BoundarySources(strategy, corpus.tokenizer, lambda: corpus.train.tokens)
    return dataset_of(
        corpus.train, boundaries, objective_named(objective), corpus.vocabulary, 0, training
    )


def rows_for(objective, folder, documents, length, count, masking=None):
    return dataset_for(objective, folder, documents, length, masking).train.read(np.arange(count))


def one_row(rows, index):
    return {name: array[[index]] for name, array in rows.items()}
