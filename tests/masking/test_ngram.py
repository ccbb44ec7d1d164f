"""The ngram recipe's figures. Tolerances are about four standard errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from pretrain.masking.strategy import Strategy
from pretrain.masking.walk import select_by_walk, start_probabilities
from pretrain.seeding import uniform
from tests.masking.support import (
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

TOKENS = 3_000_000


@pytest.mark.parametrize(
    ("length", "rate", "runs", "deviation"),
    [
        (3, 0.1361, [1, 0, 0], None),
        (6, 0.1624, [0.749, 0.251, 0], None),
        (32, 0.1729, [0.710, 0.196, 0.094], 0.075),
        (128, 0.1734, [0.701, 0.201, 0.098], 0.037),
        (512, 0.1735, [0.700, 0.200, 0.100], 0.018),
    ],
)
def test_the_recipe_has_its_exact_figures(length, rate, runs, deviation):
    count = TOKENS // length
    original, shown, targets = mask_many(preset("ngram"), length, count)

    assert targets.mean() == approx(rate, abs=0.001)
    lengths = run_lengths(targets)
    assert lengths.max() == np.count_nonzero(runs)
    assert shares(lengths, 3) == approx(runs, abs=0.004)
    assert treatments(original, shown, targets) == approx([0.8, 0.1, 0.1], abs=0.0025)
    assert targets[:, 0].mean() == approx(0.15, abs=4 * (0.15 * 0.85 / count) ** 0.5)
    empty = 0.85**length
    assert (~targets.any(axis=1)).mean() == approx(empty, abs=4 * (empty / count) ** 0.5)
    if deviation:
        assert targets.mean(axis=1).std() == approx(deviation, abs=0.0015)


@pytest.mark.parametrize(("length", "longest"), [(1, 1), (3, 1), (4, 2), (6, 2), (7, 3)])
def test_the_short_text_rules_change_at_4_and_7(length, longest):
    *_, targets = mask_many(preset("ngram"), length, 5000)
    assert run_lengths(targets).max() == longest


def test_each_token_of_a_span_draws_its_own_treatment():
    _, shown, targets = mask_many(preset("ngram"), 128, 4000)
    pairs = targets[:, 1:] & targets[:, :-1]
    assert ((shown[:, 1:] == 4) & (shown[:, :-1] == 4))[pairs].mean() == approx(0.64, abs=0.012)


@pytest.mark.parametrize(("length", "rate"), [(32, 0.1493), (128, 0.1498), (512, 0.1500)])
def test_another_start_probability_moves_the_rate_and_not_the_split(length, rate):
    strategy = preset("ngram", start_probability=0.12605)
    original, shown, targets = mask_many(strategy, length, TOKENS // length)
    assert targets.mean() == approx(rate, abs=0.001)
    assert treatments(original, shown, targets) == approx([0.8, 0.1, 0.1], abs=0.0025)


def test_calibration_finds_the_exact_start_probabilities():
    found = start_probabilities(preset("ngram_15"), np.array([3, 6, 32, 128, 512]))
    assert found == approx([0.1671, 0.1370, 0.1268, 0.1262, 0.1261], abs=1e-4)


@pytest.mark.parametrize("rate", [0.15, 0.4])
@pytest.mark.parametrize("length", [1, 3, 6, 32, 128, 512])
def test_the_calibrated_recipe_masks_its_rate_at_any_length(length, rate):
    *_, targets = mask_many(preset("ngram_15", rate=rate), length, 1_000_000 // length)
    assert targets.mean() == approx(rate, abs=0.002)


def test_one_override_gives_the_recipe_over_whole_words():
    documents = documents_of([512] * 2000, word_sizes=[1, 2, 3])
    targets = masked(preset("ngram", unit="word"), documents).labels != -100
    words = documents.unit_starts(("word",))
    assert partly_masked(targets, words).sum() == 0
    assert targets.mean() == approx(0.1735, abs=0.002)
    runs = word_runs(targets, words, 512)
    assert shares(runs, 3) == approx([0.7, 0.2, 0.1], abs=0.007)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=8),
    probability=st.sampled_from([0.05, 0.15, 0.6, 1.0]),
    gap=st.integers(0, 2),
    seed=st.integers(0, 1000),
)
def test_the_vectorised_walk_is_the_plain_walk(lengths, probability, gap, seed):
    documents = documents_of(lengths, seed)
    coins = uniform(documents.token_keys, "span start")
    dice = uniform(documents.token_keys, "span length")
    expected = np.zeros(sum(lengths), dtype=bool)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        place = end - length
        while place < end:
            if coins[place] >= probability:
                place += 1
                continue
            span = 1 if dice[place] < 0.7 else 2 if dice[place] < 0.9 else 3
            span = min(span, 1 if length < 4 else 2 if length < 7 else 3)
            expected[place : min(place + span, end)] = True
            place += span + gap

    strategy = Strategy(
        selection="walk",
        start_probability=probability,
        span_weights=[7, 2, 1],
        gap=gap,
        short_text_rules=True,
    )
    assert select_by_walk(documents, strategy).tolist() == expected.tolist()
