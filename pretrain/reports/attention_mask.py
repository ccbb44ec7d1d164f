"""Who sees whom: a few tokens laid out by the objective's own code, under its rule."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size

from pretrain.arrays import IGNORED, Ints
from pretrain.data.rows import PADDING_DOCUMENT, Examples, Rows
from pretrain.masking.documents import Documents
from pretrain.masking.masker import Masked
from pretrain.masking.vocabulary import Vocabulary
from pretrain.model.attention import hidden
from pretrain.objectives import unilm
from pretrain.objectives.base import Objective
from pretrain.reports.grid import token_label
from pretrain.reports.terminal import plain, results
from pretrain.seeding import derive, key
from pretrain.units.spelling import Spelling

_TOKENS = 6


class Slot(NamedTuple):
    token: str
    position: int
    segment: int
    sees: list[bool]
    predicts: str


class Picture(NamedTuple):
    title: str
    slots: list[Slot]


def pictures(
    objective: Objective, text: Ints, vocabulary: Vocabulary, spelling: Spelling
) -> Iterator[Picture]:
    keys = derive(key("picture"), np.arange(64))
    cases = {objective.name: (keys[:1], objective.name not in ("mlm_sbo", "permutation", "mass"))}
    if objective.name == "unilm":
        modes, one_way = unilm.modes_of(keys), (unilm.Mode.LEFT_TO_RIGHT, unilm.Mode.RIGHT_TO_LEFT)
        cases = {
            f"unilm, {mode.name.lower()}": (keys[modes == mode][:1], mode not in one_way)
            for mode in unilm.Mode
        }
    tokens = np.resize(text, _TOKENS)
    for title, (row_key, in_two) in cases.items():
        lengths = np.array([_TOKENS // 2] * 2 if in_two else [_TOKENS])
        targets = np.isin(np.arange(_TOKENS), [1, 4] if in_two else [2, 3, 4])
        shown = np.where(targets & (objective.name != "permutation"), vocabulary.mask_id, tokens)
        masked = Masked(shown, np.where(targets, tokens, IGNORED), targets.astype(np.uint8))
        labelled = "pair" in objective.heads and title.endswith(("nsp", "sop", "bidirectional"))
        examples = Examples(
            Documents(tokens, lengths, keys[: len(lengths)]),
            np.array([len(lengths)]),
            row_key,
            np.array([0 if labelled else IGNORED]),
        )
        yield Picture(
            title, _slots(objective.rows(examples, masked, _TOKENS + 4, vocabulary), spelling)
        )


def _slots(rows: Rows, spelling: Spelling) -> list[Slot]:
    row = {name: array[0] for name, array in rows.items()}
    real = np.flatnonzero(row["document_ids"] != PADDING_DOCUMENT)
    sees = ~hidden(rows, rows.__getitem__)[0]

    label = partial(token_label, spelling)

    def predicts(slot: int) -> str:
        if "pair_labels" in row and row["pair_labels"][slot] != IGNORED:
            return "the pair's label"
        if row["labels"][slot] == IGNORED:
            return ""
        if "left_slots" in row and row["left_slots"][slot] != IGNORED:
            sides = f"{row['left_slots'][slot]} and {row['right_slots'][slot]}"
            return f"{label(row['labels'][slot])}, as do positions {sides}"
        return label(row["labels"][slot])

    return [
        Slot(
            label(row["input_ids"][slot]),
            int(row["position_ids"][slot]),
            int(row["token_type_ids"][slot]) if "token_type_ids" in row else 0,
            sees[slot, real].tolist(),
            predicts(slot),
        )
        for slot in real.tolist()
    ]


def show_picture(picture: Picture) -> None:
    width = max(len("shown"), *(cell_len(slot.token) for slot in picture.slots))
    results.print()
    results.print(plain(f"Who sees whom: {picture.title}", "bold"))
    results.print(plain("These targets are fixed for the picture, whatever the masking.", "dim"))
    heading = f"{'shown':{width}}  pos seg  {'sees':{2 * len(picture.slots)}} predicts"
    results.print(plain(heading, "dim"), soft_wrap=True)
    for slot in picture.slots:
        marks = " ".join("#" if seen else "." for seen in slot.sees)
        line = f"{set_cell_size(slot.token, width)}  {slot.position:3} {slot.segment:3}  {marks}"
        results.print(plain(f"{line}  {slot.predicts}".rstrip()), soft_wrap=True)
