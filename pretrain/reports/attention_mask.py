"""A picture of an objective's attention mask, on a few tokens that its own code lays out."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size

from pretrain.arrays import IGNORED, Ints
from pretrain.data.rows import PADDING_DOCUMENT, Examples, Rows
from pretrain.masking.documents import Documents, Vocabulary
from pretrain.masking.masker import Masked
from pretrain.model.attention import masked_out
from pretrain.objectives.base import Objective
from pretrain.reports.grid import token_label
from pretrain.reports.terminal import plain, results
from pretrain.seeding import derive, key
from pretrain.tokenization.decoder import TokenDecoder

_TOKENS = 6


class Query(NamedTuple):
    token: str
    position: int
    segment: int
    attends: list[bool]
    predicts: str


class Picture(NamedTuple):
    title: str
    queries: list[Query]


def pictures(
    objective: Objective, text: Ints, vocabulary: Vocabulary, token_decoder: TokenDecoder
) -> Iterator[Picture]:
    keys, tokens = derive(key("picture"), np.arange(64)), np.resize(text, _TOKENS)
    for title, row_key, in_two, pair_label in objective.illustrations(keys):
        lengths = np.array([_TOKENS // 2] * 2 if in_two else [_TOKENS])
        targets = np.isin(np.arange(_TOKENS), [1, 4] if in_two else [2, 3, 4])
        shown = np.where(targets & objective.corrupts, vocabulary.mask_id, tokens)
        masked = Masked(shown, np.where(targets, tokens, IGNORED), targets.astype(np.uint8))
        documents = Documents(tokens, lengths, keys[: len(lengths)])
        examples = Examples(documents, np.array([len(lengths)]), row_key, np.array([pair_label]))
        rows = objective.rows(examples, masked, _TOKENS + 4, vocabulary)
        yield Picture(title, list(_queries(objective, rows, token_decoder)))


def _queries(objective: Objective, rows: Rows, token_decoder: TokenDecoder) -> Iterator[Query]:
    row = {name: array[0] for name, array in rows.items()}
    token = partial(token_label, token_decoder)
    real = np.flatnonzero(row["document_ids"] != PADDING_DOCUMENT)
    attends = ~masked_out(rows, rows.__getitem__)[0]
    for position in real.tolist():
        yield Query(
            token(row["input_ids"][position]),
            int(row["position_ids"][position]),
            int(row["token_type_ids"][position]) if "token_type_ids" in row else 0,
            attends[position, real].tolist(),
            "".join(loss.caption(row, position, token) for loss in objective.own_losses),
        )


def show_picture(picture: Picture) -> None:
    width = max(len("query"), *(cell_len(query.token) for query in picture.queries))
    results.print()
    results.print(plain(f"Attention mask: {picture.title}", "bold"))
    results.print(plain("These targets are fixed for the picture, whatever the masking.", "dim"))
    heading = f"{'query':{width}}  pos seg  {'attends to':{2 * len(picture.queries)}} predicts"
    results.print(plain(heading, "dim"), soft_wrap=True)
    for token, position, segment, attends, predicts in picture.queries:
        marks = " ".join("#" if each else "." for each in attends)
        line = f"{set_cell_size(token, width)}  {position:3} {segment:3}  {marks}  {predicts}"
        results.print(plain(line.rstrip()), soft_wrap=True)
