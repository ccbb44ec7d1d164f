"""What holds for every strategy."""

import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import BertTokenizer

from pretrain.errors import UserError
from pretrain.masking.documents import Documents
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.masking.vocabulary import Vocabulary
from pretrain.objectives.mlm import mlm_rows
from tests.masking.support import VOCABULARY, documents_of, mask_many
from tests.support import preset, run

presets = st.sampled_from(["ngram", "ngram_15"]).map(cache(preset))
lengths = st.lists(st.integers(1, 60), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None)
@given(presets, lengths, st.integers(0, 1000))
def test_labels_are_the_original_ids_and_nothing_else_changes(strategy, lengths, seed):
    documents = documents_of(lengths, seed)
    original = documents.tokens.copy()
    shown, labels = DocumentMasker(strategy, VOCABULARY)(documents)
    targets = labels != -100
    assert (labels[targets] == original[targets]).all()
    assert (shown[~targets] == original[~targets]).all()
    assert (documents.tokens == original).all()


@settings(derandomize=True, deadline=None)
@given(presets, lengths, st.integers(0, 1000))
def test_a_mask_does_not_depend_on_the_rest_of_the_batch(strategy, lengths, seed):
    documents = documents_of(lengths, seed)
    masker = DocumentMasker(strategy, VOCABULARY)
    last = slice(-lengths[-1], None)
    alone = masker(Documents(documents.tokens[last], documents.lengths[-1:], documents.keys[-1:]))
    together = masker(documents)
    assert alone.input_ids.tolist() == together.input_ids[last].tolist()
    assert alone.labels.tolist() == together.labels[last].tolist()


def test_rows_have_untouched_structure_even_when_every_token_is_a_target():
    documents = documents_of([3, 2, 30])
    masker = DocumentMasker(Strategy(rate=1.0, mask_share=1.0, random_share=0.0), VOCABULARY)
    rows = mlm_rows(documents, np.array([2, 1]), 32, masker)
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
        ("ngram", {"rate": 0.3}, "exactly one of"),
        ("ngram", {"start_probability": 15}, "at most 1"),
        ("ngram", {"span_weights": [0, 0]}, "at least one positive"),
        ("ngram", {"mask_share": 1.0}, "add up to at most 1"),
        ("ngram_15", {"rate": 0.6}, "at most 0.583"),
    ],
)
def test_a_senseless_strategy_is_refused_with_the_reason(name, changes, message):
    with pytest.raises(UserError, match=message):
        preset(name, **changes)


def test_masking_does_not_import_torch(tmp_path):
    check = "import sys, pretrain.masking.masker; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", check, cwd=tmp_path).out.strip() == "False"
