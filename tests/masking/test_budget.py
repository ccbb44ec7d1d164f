"""The quick selections against the published procedures, written out plainly on the same draws."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.masking.budget import shuffled
from pretrain.masking.units import Units, draw_spans
from tests.masking.support import documents_of, masked
from tests.support import preset

cases = given(
    documents=st.builds(
        documents_of,
        st.lists(st.integers(1, 50), min_size=1, max_size=1),
        st.integers(0, 10**6),
        st.just([1, 2, 5]),
    ),
    rate=st.sampled_from([0.125, 0.5, 1.0]),
    spans=st.sampled_from([[1], [1, 1, 1]]),
)


def words_of(documents, strategy):
    units = Units.of(documents, strategy)
    return units, [range(a, a + size) for a, size in zip(units.starts, units.sizes, strict=True)]


def chosen(strategy, documents):
    return set(np.flatnonzero(masked(strategy, documents).labels != -100))


@settings(derandomize=True, deadline=None, max_examples=200)
@cases
def test_a_budget_takes_each_span_that_still_fits(documents, rate, spans):
    strategy = preset("albert", rate=rate, span_weights=spans)
    units, words = words_of(documents, strategy)
    lengths = draw_spans(units.sequence.token_keys, np.zeros(len(words)), strategy)
    budget = max(1, math.floor(rate * len(documents.tokens) + 0.5))
    taken = set()
    for start in shuffled(units.sequence):
        span = words[start : start + lengths[start]]
        while len(taken) + sum(map(len, span)) > budget:
            span.pop()
        if taken.isdisjoint(tokens := {token for word in span for token in word}):
            taken |= tokens
    assert chosen(strategy, documents) == taken


@settings(derandomize=True, deadline=None, max_examples=200)
@cases
def test_a_cover_adds_tokens_until_the_budget_is_met(documents, rate, spans):
    strategy = preset("span", rate=rate, span_weights=spans)
    _, words = words_of(documents, strategy)
    lengths = draw_spans(documents.token_keys, np.zeros(len(documents.tokens)), strategy)
    taken = set()
    for anchor in shuffled(documents):
        if anchor not in taken:
            start = next(index for index, word in enumerate(words) if anchor in word)
            for token in (t for word in words[start : start + lengths[anchor]] for t in word):
                if len(taken) < math.ceil(rate * len(documents.tokens)):
                    taken.add(token)
    assert chosen(strategy, documents) == taken


def test_a_gap_keeps_the_spans_of_a_budget_apart():
    strategy = preset("static", gap=2)
    places = np.flatnonzero(masked(strategy, documents_of([1000])).labels != -100)
    assert (len(places), np.diff(places).min()) == (150, 3)
