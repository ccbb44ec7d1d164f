"""The figures of SpanBERT's boundary objective, and of XLNet's, MASS's and UniLM's selections."""

import numpy as np
import pytest
import torch
from pytest import approx

from pretrain.masking.budget import sweep
from pretrain.masking.documents import JOINED
from pretrain.objectives.base import objective_named
from pretrain.objectives.model import MaskedLM
from pretrain.objectives.span_boundaries import BoundaryLoss
from tests.masking.support import documents_of, mask_many, run_lengths, shares, treatments
from tests.model.support import stock_model
from tests.objectives.support import rows_for
from tests.support import preset


def test_boundaries_are_the_positions_around_each_inner_span_for_15_tokens(tmp_path):
    rows = rows_for("mlm_sbo", tmp_path, [[50], [30], [9]], 64, 300, preset("span", rate=0.6))
    seen = set()
    for labels, ids, lefts, rights in zip(
        *(rows[name] for name in ("labels", "original_ids", "left_slots", "right_slots")),
        strict=True,
    ):
        others = np.flatnonzero(labels == -100)
        assert (lefts[others] == -100).all()
        for position in np.flatnonzero(labels != -100):
            left, right = others[others < position][-1], others[others > position][0]
            reason = (
                "edge"
                if min(ids[left], ids[right]) < 5
                else "long"
                if position - left > 15
                else None
            )
            assert (lefts[position], rights[position]) == (
                (-100, -100) if reason else (left, right)
            )
            seen.add(reason)
    assert seen == {"edge", "long", None}


def test_the_boundary_head_has_its_size_and_reads_nothing_inside_a_span(tmp_path):
    hf_model = stock_model()
    head = BoundaryLoss(hf_model)
    assert sum(each.numel() for each in head.parameters()) == 3 * 32**2 + 206 * 32 + 3000 + 200
    model = MaskedLM(hf_model, objective_named("mlm_sbo"))
    batch = model.objective.collate(rows_for("mlm_sbo", tmp_path, [[30]] * 4, 32, 4))
    states = torch.randn(len(batch["outputs"]), 32, requires_grad=True)
    model.final_states = lambda _: states
    model(batch)["boundary_loss"].backward()
    inside = batch["labels"].flatten()[batch["outputs"]] != -100
    assert (~inside).any() and torch.equal(states.grad.any(dim=1), ~inside)


def test_xlnets_sweep_marks_a_seventh_and_is_topped_up_to_85_of_512():
    strategy, documents = preset("xlnet"), documents_of([512] * 600)
    swept = sweep(documents, np.full(600, 85), strategy).reshape(600, 512)
    assert swept.mean() == approx(0.142, abs=0.004)
    assert shares(run_lengths(swept), 5) == approx([0.438, 0.219, 0.146, 0.109, 0.088], abs=0.015)
    *_, targets = mask_many(strategy, 512, 600)
    assert set(targets.sum(axis=1)) == {85} and targets[swept].all()


def test_xlnets_spans_open_at_a_words_start():
    documents = documents_of([512] * 20, word_sizes=[1, 2, 3])
    swept = sweep(documents, np.full(20, 85), preset("xlnet"))
    assert not (
        documents.tags["word"][swept & ~np.roll(swept, 1) & (documents.positions > 0)] & JOINED
    ).any()


@pytest.mark.parametrize(("length", "size"), [(9, 5), (20, 10)])
def test_mass_takes_one_fragment_of_half_and_favours_the_ends(length, size):
    original, shown, targets = mask_many(preset("mass"), length, 20_000)
    assert run_lengths(targets).tolist() == [size] * 20_000
    starts = length - size + 1
    expected = [0.2 + 0.6 / starts, *[0.6 / starts] * (starts - 2), 0.2 + 0.6 / starts]
    assert np.bincount(targets.argmax(axis=1)) / 20_000 == approx(expected, abs=0.01)
    assert treatments(original, shown, targets) == approx([0.8, 0.1, 0.1], abs=0.01)


def test_mass_decodes_the_original_fragment_shifted_by_one(tmp_path):
    rows = rows_for("mass", tmp_path, [[14]], 16, 50)
    assert (rows["labels"][:, :16] == -100).all()
    shown, labels, positions = (
        rows[name][:, 16:23] for name in ("input_ids", "labels", "position_ids")
    )
    assert (shown[:, 1:] == labels[:, :-1]).all()
    text = rows["original_ids"][0, :16]
    assert (text[positions] == shown).all() and (text[positions + 1] == labels).all()


def test_unilms_spans_have_a_drawn_mean_of_1_3():
    assert preset("unilm").mean_span == approx(1.3)
    *_, targets = mask_many(preset("unilm", rate=0.01), 20_000, 50)
    assert shares(run_lengths(targets), 3)[:3] == approx([0.8, 0.1, 0.1], abs=0.02)
