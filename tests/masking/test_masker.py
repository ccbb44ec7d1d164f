"""What holds for every strategy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from transformers import BertTokenizer

from pretrain.config.presets import masking_presets
from pretrain.data.rows import laid_out
from pretrain.errors import UserError
from pretrain.masking.corruption import Treatment
from pretrain.masking.documents import JOINED, Documents, Vocabulary
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import UNIT_KINDS, Strategy
from tests.masking.support import MASK, VOCABULARY, documents_of, mask_many, masked, partly_masked
from tests.support import preset


@st.composite
def strategies(draw):
    """A preset, or a preset with some of its parts exchanged."""
    parts = {
        "unit": st.sampled_from([*UNIT_KINDS, ["word", "entity"]]),
        "plain_words": st.just(False),
        "selection": st.sampled_from(["walk", "budget", "cover"]),
        "rate": st.sampled_from([0.05, 0.4, 1.0]),
        "span_weights": st.just([1, 0, 1]),
        "gap": st.just(1),
        "corruption_per": st.sampled_from(["token", "unit", "span"]),
    }
    names = draw(st.lists(st.sampled_from(list(parts)), max_size=3))
    try:
        return preset(
            draw(st.sampled_from(masking_presets())), **{n: draw(parts[n]) for n in names}
        )
    except UserError:
        reject()


documents = st.builds(
    partial(documents_of, word_sizes=[1, 1, 2, 3], span_words=[1, 1, 2, 4]),
    st.lists(st.integers(1, 60), min_size=1, max_size=6),
    st.integers(0, 1000),
)
progress = st.sampled_from([0.0, 0.5, 1.0])
thoroughly = settings(derandomize=True, deadline=None, max_examples=400)


@thoroughly
@given(strategies(), documents, progress)
def test_labels_are_the_original_ids_and_nothing_else_changes(strategy, documents, progress):
    original = documents.tokens.copy()
    shown, labels, treatments = masked(strategy, documents, progress)
    targets = labels != -100
    assert (labels[targets] == original[targets]).all()
    assert (shown[~targets] == original[~targets]).all()
    assert (documents.tokens == original).all()
    assert ((treatments != Treatment.NO_TARGET) == targets).all()
    assert ((treatments == Treatment.MASK) == (shown == MASK)).all()
    assert (shown >= MASK).all()


@thoroughly
@given(strategies(), documents, progress)
def test_units_are_selected_whole(strategy, documents, progress):
    _, labels, treatments = masked(strategy, documents, progress)
    for layer in strategy.at(progress).unit_kinds:
        starts = (documents.tags[layer] & JOINED == 0) | (documents.positions == 0)
        cuts = np.bincount(documents.owners, partly_masked(labels != -100, starts))
        assert cuts.max() <= (strategy.selection == "cover") or strategy.selection == "sweep"
        per_unit = strategy.corruption_per != "token" and strategy.selection != "sweep"
        if per_unit and not strategy.similar_share:
            assert not partly_masked(treatments, starts)[labels != -100].any()


@pytest.mark.slow
@thoroughly
@given(strategies(), documents)
def test_a_mask_does_not_depend_on_the_rest_of_the_batch(strategy, documents):
    last = slice(-documents.lengths[-1], None)
    tags = {layer: tags[last] for layer, tags in documents.tags.items()}
    one = Documents(documents.tokens[last], documents.lengths[-1:], documents.keys[-1:], tags)
    for alone, together in zip(masked(strategy, one), masked(strategy, documents), strict=True):
        assert alone.tolist() == together[last].tolist()


@thoroughly
@given(strategies(), documents)
def test_no_strategy_touches_structure_or_padding(strategy, documents):
    per_row = np.array([len(documents.lengths)])
    rows = laid_out(documents, masked(strategy, documents), per_row, 400, VOCABULARY)
    layout = [slot for length in documents.lengths for slot in (2, *[-1] * length, 3)]
    layout = np.pad(layout, (0, 400 - len(layout)))
    assert (rows["input_ids"][0] == layout)[layout >= 0].all()
    assert (rows["labels"][0, layout >= 0] == -100).all()


def test_rows_have_untouched_structure_even_when_every_token_is_a_target():
    documents = documents_of([3, 2, 30])
    masker = DocumentMasker(Strategy(rate=1.0, mask_share=1.0, random_share=0.0), VOCABULARY)
    rows = laid_out(documents, masker(documents), np.array([2, 1]), 32, VOCABULARY)
    a, b, c = (part.tolist() for part in np.split(documents.tokens, [3, 5]))
    assert rows["input_ids"].tolist() == [
        [2, 4, 4, 4, 3, 2, 4, 4, 3] + [0] * 23,
        [2] + [4] * 30 + [3],
    ]
    assert rows["labels"].tolist() == [[-100, *a, -100, -100, *b] + [-100] * 24, [-100, *c, -100]]
    assert rows["position_ids"][0, :9].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3]
    assert rows["document_ids"][0].tolist() == [0] * 5 + [1] * 4 + [-1] * 23


def test_random_ids_are_uniform_over_words_wherever_the_specials_lie():
    tokens = [f"word{index}" for index in range(20)]
    reserved = {0: "[PAD]", 1: "[UNK]", 9: "[CLS]", 10: "[unused7]", 11: "[SEP]", 19: "[MASK]"}
    tokenizer = BertTokenizer(vocab={reserved.get(i, token): i for i, token in enumerate(tokens)})
    all_random = Strategy(rate=1.0, mask_share=0.0, random_share=1.0)
    masker = DocumentMasker(all_random, Vocabulary.from_tokenizer(tokenizer))
    counts = np.bincount(masker(documents_of([70_000])).input_ids, minlength=20)
    assert set(np.flatnonzero(counts == 0)) == set(reserved)
    assert counts[counts > 0] == pytest.approx([5000] * 14, rel=0.06)


@pytest.mark.parametrize(("length", "count"), [(1, 1), (3, 1), (126, 19), (512, 77)])
def test_a_budget_is_met_exactly_and_favours_no_position(length, count):
    *_, targets = mask_many(Strategy(rate=0.15), length, 4000)
    assert set(targets.sum(axis=1)) == {count}
    assert targets.mean(axis=0) == pytest.approx(count / length, abs=0.03)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ngram", {"rate": 0.3, "start_probability": 0.2}, "exactly one of"),
        ("ngram", {"final_rate": 0.1}, "needs a masking.rate"),
        ("ngram", {"max_targets": 20}, "has no budget"),
        ("dynamic", {"rate": 15}, "at most 1"),
        ("dynamic", {"plain_words": False}, "has none"),
        ("dynamic", {"unit": []}, "choose from"),
        ("phrase", {"plain_words": False, "span_weights": [1, 1]}, "cannot form spans"),
        ("span", {"gap": 1}, "merges spans"),
        ("similar_word", {"unit": "token"}, "replace whole words"),
        ("similar_word", {"corruption_per": "token"}, "replace whole words"),
        ("similar_word", {"synonyms": "a", "embeddings": "b"}, "not both"),
        ("static", {"copies": 0}, "at least 1 and at most"),
        ("static", {"copeis": 3}, "Try copies"),
        ("ngram", {"start_probability": 15}, "at most 1"),
        ("ngram", {"span_weights": [0, 0]}, "at least one positive"),
        ("ngram", {"mask_share": 1.0}, "add up to at most 1"),
        ("ngram_15", {"rate": 0.6}, "at most 0.583"),
    ],
)
def test_a_senseless_strategy_is_refused_with_the_reason(name, changes, message):
    with pytest.raises(UserError, match=message):
        preset(name, **changes)
