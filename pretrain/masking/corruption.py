"""What the model is shown in place of each target."""

import numpy as np

from pretrain.masking.documents import Documents, Flags, Ints
from pretrain.masking.strategy import Strategy
from pretrain.masking.vocabulary import Vocabulary
from pretrain.seeding import uniform


def corrupt(
    documents: Documents, targets: Flags, strategy: Strategy, vocabulary: Vocabulary
) -> Ints:
    """Each target draws its own treatment: the mask token, a random token, or itself."""
    where = np.flatnonzero(targets)
    draws = uniform(documents.token_keys[where], "treatment")
    masked = draws < strategy.mask_share
    randomised = where[~masked & (draws < strategy.mask_share + strategy.random_share)]
    picks = uniform(documents.token_keys[randomised], "random id") * len(vocabulary.ordinary_ids)

    shown = documents.tokens.copy()
    shown[where[masked]] = vocabulary.mask_id
    shown[randomised] = vocabulary.ordinary_ids[picks.astype(np.int64)]
    return shown
