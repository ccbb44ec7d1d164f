"""The figures of each published strategy. Tolerances are about four standard errors."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from pretrain.masking.corruption import Treatment
from pretrain.masking.documents import INSIDE, JOINED
from pretrain.masking.replacements import Thesaurus, Words
from pretrain.masking.units import draw_spans
from pretrain.seeding import derive
from tests.masking.support import (
    MASK,
    documents_of,
    mask_many,
    masked,
    partly_masked,
    run_lengths,
    shares,
    treatments,
    word_runs,
)
from tests.support import preset

MIXED = {"word_sizes": [1, 1, 2, 3], "span_words": [1, 1, 2, 4]}


def drawn_spans(name):
    count = 1_000_000
    return draw_spans(derive(0, np.arange(count)), np.full(count, 512), preset(name))


def counts(name, length, rows=200, **changes):
    *_, targets = mask_many(preset(name, **changes), length, rows)
    return targets.sum(axis=1)


@pytest.mark.parametrize(
    "name", ["static", "dynamic", "whole_word", "phrase", "entity", "albert", "span", "pmi"]
)
def test_targets_are_shown_80_10_10(name):
    original, shown, targets = mask_many(preset(name), 510, 2000, **MIXED)
    assert treatments(original, shown, targets) == approx([0.8, 0.1, 0.1], abs=0.013)


@pytest.mark.parametrize("length", [126, 510])
@pytest.mark.parametrize("rate", [0.05, 0.15, 0.4, 0.8])
@pytest.mark.parametrize(
    "name", ["static", "dynamic", "whole_word", "ernie", "albert", "span", "pmi"]
)
def test_any_rate_is_met_with_no_hidden_cap(name, rate, length):
    *_, targets = mask_many(preset(name, rate=rate), length, 400_000 // length, **MIXED)
    assert targets.mean() == approx(rate, abs=0.008)


def test_bert_takes_an_exact_count_unless_capped():
    assert set(counts("static", 126)) == {19}
    assert set(counts("static", 510)) == {77}
    assert set(counts("static", 2)) == {1}
    assert set(counts("static", 510, max_targets=20)) == {20}


def test_berts_runs_are_those_of_uniform_choice():
    *_, targets = mask_many(preset("static"), 510, 2000)
    assert shares(run_lengths(targets), 1)[0] == approx(0.85, abs=0.005)
    assert run_lengths(targets).mean() == approx(1.17, abs=0.01)


def test_robertas_count_is_right_on_average_and_has_no_minimum():
    at_128 = counts("dynamic", 128, rows=8000)
    assert set(at_128) == {19, 20}
    assert (at_128 == 19).mean() == approx(0.8, abs=0.02)
    assert counts("dynamic", 2, rows=20_000).mean() == approx(0.3, abs=0.013)


def test_whole_words_never_exceed_the_budget_and_can_fall_short():
    for sizes, length, expected in [([1, 2, 3], 126, 19), ([2], 126, 18), ([3], 6, 0)]:
        *_, targets = mask_many(preset("whole_word"), length, 200, word_sizes=sizes)
        assert set(targets.sum(axis=1)) == {expected}


@pytest.mark.parametrize(("name", "both"), [("whole_word", 0.64), ("phrase", 0.64), ("pmi", 0.8)])
def test_how_often_both_pieces_of_a_word_are_the_mask(name, both):
    _, shown, targets = mask_many(preset(name), 128, 4000, word_sizes=[2])
    pairs = (shown == MASK).reshape(-1, 2).all(axis=1)
    assert pairs[targets.ravel()[::2]].mean() == approx(both, abs=0.01)


@pytest.mark.parametrize(("name", "same_as"), [("whole_word", "static"), ("pmi", "whole_word")])
def test_without_larger_units_the_selection_is_that_of_smaller_ones(name, same_as):
    documents = documents_of([126] * 50, word_sizes=[1, 2] if name == "pmi" else [1])
    assert (
        masked(preset(name), documents).labels == masked(preset(same_as), documents).labels
    ).all()


@pytest.mark.parametrize("name", ["phrase", "entity", "ernie"])
@pytest.mark.parametrize("span_words", [[1], [1, 1, 2], [1, 6]])
def test_ernie_masks_15_percent_whatever_the_unit_lengths(name, span_words):
    *_, targets = mask_many(preset(name), 30, 40_000, word_sizes=[1, 2], span_words=span_words)
    assert targets.mean() == approx(0.15, abs=0.006)


@pytest.mark.parametrize("name", ["phrase", "entity"])
def test_ernie_tosses_one_coin_for_each_unit(name):
    *_, targets = mask_many(preset(name), 12, 20_000, span_words=[3])
    assert (~targets.any(axis=1)).mean() == approx(0.85**4, abs=0.014)


def test_ernies_stages_each_take_a_third_of_the_run():
    documents = documents_of([510] * 20, **MIXED)
    for progress, whole in [
        (0, []),
        (0.33, []),
        (0.34, ["phrase"]),
        (0.67, ["entity"]),
        (1, ["entity"]),
    ]:
        targets = masked(preset("ernie_stages"), documents, progress).labels != -100
        kinds = ("phrase", "entity")
        kept = [k for k in kinds if not partly_masked(targets, documents.unit_starts((k,))).any()]
        assert kept == whole


@pytest.mark.parametrize("selection", ["walk", "budget"])
def test_entities_alone_can_be_masked(selection):
    documents = documents_of([510] * 1000, **MIXED)
    strategy = preset("entity", plain_words=False, selection=selection, rate=0.5)
    targets = masked(strategy, documents).labels != -100
    inside = documents.tags["entity"] & INSIDE != 0
    assert not targets[~inside].any()
    assert targets[inside].mean() == approx(0.5, abs=0.008)


def test_albert_draws_words_at_odds_of_one_over_n():
    assert shares(drawn_spans("albert"), 3) == approx([6 / 11, 3 / 11, 2 / 11], abs=0.002)
    *_, targets = mask_many(preset("albert"), 510, 2000)
    assert set(targets.sum(axis=1)) == {77}
    runs = run_lengths(targets)
    assert shares(np.minimum(runs, 4), 4) == approx([0.51, 0.27, 0.18, 0.04], abs=0.012)
    assert runs.mean() == approx(1.77, abs=0.02)


@pytest.mark.parametrize(
    ("name", "mean"), [("albert", 1.77), ("span", 3.96), ("similar_word", 2.1)]
)
def test_span_lengths_count_words_and_not_tokens(name, mean):
    documents = documents_of([1020] * 500, word_sizes=[2])
    targets = masked(preset(name), documents).labels != -100
    assert word_runs(targets, documents.unit_starts(("word",)), 1020).mean() == approx(
        mean, rel=0.03
    )


def test_spanberts_law_is_renormalised_and_not_clamped():
    spans = drawn_spans("span")
    assert shares(spans, 10)[[0, 9]] == approx([0.2241, 0.0301], abs=0.0015)
    assert (spans.max(), spans.mean()) == approx((10, 3.797), abs=0.01)


@pytest.mark.parametrize(("length", "count", "mean_run"), [(126, 19, 3.56), (510, 77, 3.96)])
def test_spanbert_meets_its_budget_exactly_with_spans_that_merge(length, count, mean_run):
    *_, targets = mask_many(preset("span"), length, 1_500_000 // length)
    assert set(targets.sum(axis=1)) == {count}
    assert run_lengths(targets).mean() == approx(mean_run, abs=0.06)
    if length == 510:
        assert (run_lengths(targets) > 10).mean() == approx(0.017, abs=0.004)


def test_spanbert_rounds_up_but_not_from_a_whole_number():
    assert (set(counts("span", 101)), set(counts("span", 100, rate=0.07))) == ({16}, {7})


def test_spanbert_gives_a_run_one_treatment_and_cuts_at_most_one_word():
    documents = documents_of([126] * 2000, word_sizes=[1, 2, 3])
    shown, labels, _ = masked(preset("span"), documents)
    targets = labels != -100
    same_run = targets & np.roll(targets, 1) & (documents.positions > 0)
    assert not partly_masked(shown == MASK, ~same_run).any()
    cuts = partly_masked(targets, documents.unit_starts(("word",))).reshape(-1, 126).sum(axis=1)
    assert set(cuts) == {0, 1}
    assert set(targets.reshape(-1, 126).sum(axis=1)) == {19}


def test_spanberts_random_tokens_follow_the_corpus_and_are_never_special():
    token_counts = np.zeros(30_000, dtype=np.int64)
    token_counts[[1, 7, 8, 29_999]] = [500, 70, 20, 10]
    strategy = preset("span", mask_share=0, random_share=1)
    shown, labels, _ = masked(strategy, documents_of([510] * 500), token_counts=token_counts)
    ids, seen = np.unique(shown[labels != -100], return_counts=True)
    assert ids.tolist() == [7, 8, 29_999]
    assert seen / seen.sum() == approx([0.7, 0.2, 0.1], abs=0.01)


def test_macbert_takes_15_percent_of_the_words_in_ngrams_and_never_shows_the_mask():
    assert shares(drawn_spans("similar_word"), 4) == approx([0.4, 0.3, 0.2, 0.1], abs=0.002)
    documents = documents_of([300] * 200, word_sizes=[1, 2, 3])
    shown, labels, _ = masked(preset("similar_word"), documents)
    words = documents.unit_starts(("word",))
    total, chosen = (np.bincount(documents.owners, w) for w in (words, words & (labels != -100)))
    assert abs(chosen - 0.15 * total).max() <= 0.5 + 1e-9
    assert len(shown) == len(documents.tokens) and MASK not in shown


def test_macbert_falls_back_to_a_random_word_where_there_is_no_similar_one():
    original, shown, targets = mask_many(preset("similar_word"), 510, 2000)
    c = (original < 15_005).mean()
    similar = (original < 15_005) & (shown == ((original - 5) ^ 1) + 5)
    measured = [flags[targets].mean() for flags in (similar, shown == original)]
    assert measured == approx([0.8 * c, 0.1], abs=0.006)
    random = targets & ~similar & (shown != original)
    assert random.sum() / targets.sum() == approx(0.9 - 0.8 * c, abs=0.006)
    assert shown[random].min() >= 20_000


def test_macbert_replaces_a_word_whole_by_one_of_its_own_length():
    documents = documents_of([7] * 300)
    words = np.tile(np.array([0, JOINED, 0, 0, 0, JOINED, JOINED], dtype=np.uint8), 300)
    documents = replace(documents, tokens=np.tile(np.arange(10, 17), 300), tags={"word": words})
    groups = [[[10, 11], [20, 21], [30, 31], [40]], [[12], [50, 51]], [[13], [60]]]
    shown, _, treated = masked(
        preset("similar_word", rate=1, span_weights=[1], similar_share=1, random_share=0),
        documents,
        thesaurus=Thesaurus.from_groups(groups),
        words=Words.of([[70], [80, 81, 82]]),
    )
    assert np.unique(shown.reshape(-1, 7), axis=0).tolist() == [
        [20, 21, 70, 60, 80, 81, 82],
        [30, 31, 70, 60, 80, 81, 82],
    ]
    assert (treated[:7] == Treatment.RANDOM).tolist() == [0, 0, 1, 0, 1, 1, 1]


def test_mask_only_hides_every_target_at_40_percent():
    _, shown, targets = mask_many(preset("mask_only"), 510, 100)
    assert set(targets.sum(axis=1)) == {204}
    assert ((shown == MASK) == targets).all()


@pytest.mark.parametrize("name", ["decaying", "ngram_15", "span"])
@pytest.mark.parametrize(("progress", "rate"), [(0, 0.3), (0.5, 0.225), (1, 0.15), (3, 0.15)])
def test_a_schedule_is_linear_for_any_selection(name, progress, rate):
    strategy = preset(name, rate=0.3, final_rate=0.15)
    labels = masked(strategy, documents_of([400] * 1000), progress).labels
    assert (labels != -100).mean() == approx(rate, abs=0.003)
