"""UniLM: each row is a cloze under one of four attention masks, told apart by segment ids."""

from enum import IntEnum

import numpy as np

from pretrain.arrays import IGNORED, Ints
from pretrain.data.rows import PADDING_DOCUMENT, Examples, Rows
from pretrain.data.sentence_pairs import Pairing
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.objectives.base import Illustration
from pretrain.objectives.sentence_pairs import NextSentence
from pretrain.seeding import Keys, uniform


class Mode(IntEnum):
    BIDIRECTIONAL = 0
    LEFT_TO_RIGHT = 1
    RIGHT_TO_LEFT = 2
    SEQ2SEQ = 3


# By mode.
_SHARES = np.array([2, 1, 1, 2]) / 6
_FIRST_SEGMENTS = np.array([0, 2, 3, 4])
_PAIRINGS = np.array([Pairing.NEXT_SENTENCE, Pairing.WHOLE, Pairing.WHOLE, Pairing.CONSECUTIVE])


def modes_of(row_keys: Keys) -> Ints:
    return np.searchsorted(np.cumsum(_SHARES)[:-1], uniform(row_keys, "mode"), side="right")


def in_modes(rows: Rows, modes: Ints) -> Rows:
    """Give rows of one or two segments the segment ids and the attention masks of their modes."""
    positions, sides = rows["position_ids"], rows["token_type_ids"]
    by_mode = [0, positions, positions.shape[1] - positions, positions * sides]
    real = rows["document_ids"] != PADDING_DOCUMENT
    clock = np.choose(modes[:, None], by_mode) * real  # type: ignore[arg-type]
    segments = (_FIRST_SEGMENTS[modes, None] + sides) * real
    return rows | {"token_type_ids": segments, "reveal": clock, "clock": clock}


class UniLM(NextSentence):
    segments = 6
    shapes_attention = True
    generates = True
    needs_even_pairs = False  # they are a small part of it

    def pairings(self, row_keys: Keys) -> Ints:
        pairings: Ints = _PAIRINGS[modes_of(row_keys)]
        return pairings

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        """Give each row its mode. A closing [SEP] is masked like text, to teach when to stop."""
        modes = modes_of(examples.row_keys)
        rows = in_modes(super().rows(examples, masked, length, ids), modes)
        lengths = (rows["document_ids"] != PADDING_DOCUMENT).sum(axis=1)
        rates = (rows["labels"] != IGNORED).sum(axis=1) / (lengths - 1 - examples.per_row)
        closed = (modes == Mode.SEQ2SEQ) & (uniform(examples.row_keys, "closing") < rates)
        rows["input_ids"][closed, lengths[closed] - 1] = ids.mask_id
        rows["labels"][closed, lengths[closed] - 1] = ids.sep_id
        return rows

    def illustrations(self, keys: Keys) -> list[Illustration]:
        return [
            Illustration(
                f"{self.name}, {mode.name.lower()}",
                keys[modes_of(keys) == mode][:1],
                in_two=_PAIRINGS[mode] != Pairing.WHOLE,
                pair_label=0 if mode == Mode.BIDIRECTIONAL else IGNORED,
            )
            for mode in Mode
        ]
