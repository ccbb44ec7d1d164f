"""What each position's logits depend on, against the papers' rules as written out here."""

import numpy as np
import pytest
import torch

from pretrain.config.train import ModelSettings
from pretrain.model.attention import attention_mask, masked_out
from pretrain.objectives.base import OBJECTIVES
from pretrain.objectives.model import MaskedLM
from pretrain.training.build import _add_segments, new_model
from tests.model.support import as_batch
from tests.objectives.support import one_row, rows_for
from tests.support import word_tokenizer

LENGTH, MASK = 16, 4
DOCUMENTS = [[3, 2], [2, 3, 2], [4, 3, 3, 2]] * 2


def model_of(layers):
    shape = ModelSettings(layers=layers, width=16, heads=2, initialisation="stock")
    hf_model = new_model(shape, word_tokenizer(f"w{n}" for n in range(3000)), LENGTH, None, 0)
    _add_segments(hf_model, 6)
    return hf_model.double().eval()


def fast(hf_model, batch):
    return MaskedLM(hf_model).target_logits(batch)


def eager(hf_model, batch):
    hf_model.set_attn_implementation("eager")
    inputs = {name: batch.get(name) for name in ("input_ids", "position_ids", "token_type_ids")}
    logits = hf_model(**inputs, attention_mask=attention_mask(batch, torch.float64)).logits
    return logits[batch["labels"] != -100]


def may_see(objective, row, i, j):
    if row["document_ids"][i] != row["document_ids"][j]:
        return False
    if objective == "unilm":
        segment, source = row["token_type_ids"][i], row["token_type_ids"][j] == 4
        return {2: j <= i, 3: j >= i, 4: source, 5: source or j <= i}.get(segment, True)
    if objective == "mass":
        if i < LENGTH:
            return j < LENGTH
        return j <= i if j >= LENGTH else row["input_ids"][j] != MASK
    if objective == "permutation":
        # Both streams' positions for a target have its turn in the order; other tokens have none.
        places = list(zip(row["document_ids"], row["position_ids"], strict=True))
        mine, theirs = (row["clock"][places.index(places[position])] for position in (i, j))
        return j < LENGTH and (theirs < mine if i >= LENGTH else theirs <= mine)
    return True


@pytest.mark.parametrize("logits_of", [fast, eager])
@pytest.mark.parametrize("objective", OBJECTIVES)
@torch.no_grad()
def test_logits_change_with_exactly_the_tokens_that_may_be_seen(tmp_path, objective, logits_of):
    rows = rows_for(objective, tmp_path, DOCUMENTS, LENGTH, 24 if objective == "unilm" else 4)
    if objective == "unilm":
        assert set(rows["token_type_ids"].ravel()) == set(range(6))
    width, outcomes = rows["labels"].shape[1], set()
    for layers in (1, 3):
        hf_model = model_of(layers)
        for index in range(len(rows["labels"])):
            row = {name: array[index] for name, array in rows.items()}
            positions = range(width)
            sees = np.array(
                [[i == j or may_see(objective, row, i, j) for j in positions] for i in positions]
            )
            reached = np.linalg.matrix_power(sees, layers)[row["labels"] != -100]
            # A copy of the row for each position, with its token changed, and one unchanged.
            copies = {name: np.tile(array, (width + 1, 1)) for name, array in row.items()}
            copies["input_ids"][positions, positions] = 3004
            logits = logits_of(hf_model, as_batch(copies)).view(width + 1, len(reached), 3005)
            changed = (logits[:-1] - logits[-1]).abs().amax(dim=-1).T > 1e-14
            assert changed.tolist() == reached.tolist()
            outcomes |= set(reached.ravel())
    assert outcomes == {True, False}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_fast_path_gives_the_logits_of_eager_attention(tmp_path, objective):
    hf_model, batch = model_of(2), as_batch(rows_for(objective, tmp_path, DOCUMENTS, LENGTH, 12))
    torch.testing.assert_close(fast(hf_model, batch), eager(hf_model, batch))


def test_in_a_permutation_a_target_reaches_only_later_ones_at_any_depth(tmp_path):
    rows, hf_model = rows_for("permutation", tmp_path, [[14]], LENGTH, 40), model_of(4)
    orders = set()
    for row in (one_row(rows, index) for index in range(40)):
        places = row["position_ids"][row["labels"] != -100]
        assert (row["input_ids"][0, places] == row["labels"][row["labels"] != -100]).all()
        before, reaches = fast(hf_model, as_batch(row)), []
        for place in places:
            changed = row | {"input_ids": np.where(np.arange(32) == place, 3004, row["input_ids"])}
            reaches.append((fast(hf_model, as_batch(changed)) != before).any(dim=1).numpy())
        reaches = np.array(reaches)
        assert ((reaches ^ reaches.T) == ~np.eye(len(places), dtype=bool)).all()
        assert not reaches.diagonal().any()
        orders.add(reaches.tobytes())
    assert len(orders) > 12  # of the 24 that four targets have


def test_unilm_has_its_shares_and_its_numbers_of_allowed_cells(tmp_path):
    rows = rows_for("unilm", tmp_path, [[2, 3]] * 60, 8, 6000)
    first_segments = rows["token_type_ids"][:, 0]
    assert np.bincount(first_segments) / 6000 == pytest.approx(
        [1 / 3, 0, 1 / 6, 1 / 6, 1 / 3], abs=0.02
    )
    assert ((rows["pair_labels"][:, 0] != -100) == (first_segments == 0)).all()
    real = rows["document_ids"] == 0
    sees = ~masked_out(rows, rows.__getitem__) & real[:, :, None]
    assert not (sees & ~real[:, None]).any()
    n, source = real.sum(axis=1), (rows["token_type_ids"] == 4).sum(axis=1)
    second = n - source
    expected = [
        n * n,
        0,
        n * (n + 1) // 2,
        n * (n + 1) // 2,
        source * n + second * (second + 1) // 2,
    ]
    assert (sees.sum(axis=(1, 2)) == np.choose(first_segments, expected)).all()
    assert 42 in sees.sum(axis=(1, 2))[first_segments == 4]
    assert set(rows["token_type_ids"][rows["labels"] == 3]) == {5}
