from itertools import chain

import numpy as np
import pytest
from pytest import approx

from pretrain.boundaries.segmentation import find_sentences
from pretrain.errors import UserError
from tests.boundaries.support import found
from tests.objectives.support import FIRST_WORD, dataset_for, rows_for
from tests.support import FAMILIES, family_tokenizer

CLS, SEP = 2, 3
DOCUMENTS = [[3, 4, 2], [5], [2, 2, 6, 3], [4, 4]] * 30


def sides(rows):
    for ids, segments, label in zip(
        rows["original_ids"], rows["token_type_ids"], rows["pair_labels"][:, 0], strict=True
    ):
        middle, end = np.flatnonzero(ids == SEP)
        assert ids[0] == CLS and not ids[end + 1 :].any()
        assert segments[: end + 1].tolist() == [0] * (middle + 1) + [1] * (end - middle)
        a, b = ids[1:middle] - FIRST_WORD, ids[middle + 1 : end] - FIRST_WORD
        assert len(a) and len(b) and (np.diff(a) == 1).all() and (np.diff(b) == 1).all()
        yield a, b, label


@pytest.mark.parametrize("objective", ["mlm_nsp", "mlm_sop"])
def test_pairs_are_cut_at_sentences_and_their_labels_are_true(tmp_path, objective):
    owners = np.repeat(range(len(DOCUMENTS)), [sum(each) for each in DOCUMENTS])
    bounds = set(np.cumsum([0, *chain(*DOCUMENTS)]))
    dataset = dataset_for(objective, tmp_path, DOCUMENTS, 64)
    kinds, cuts = [], set()
    for a, b, label in sides(dataset.train.read(np.arange(5000))):
        assert {a[0], a[-1] + 1, b[0], b[-1] + 1} <= bounds
        foreign = owners[a[0]] != owners[b[0]]
        if label == 0:
            assert not foreign and b[0] == a[-1] + 1
            cuts |= {len(a)} if a[0] == 14 else set()
        else:
            assert foreign or (objective == "mlm_sop" and a[0] == b[-1] + 1)
        kinds.append((label, foreign))
    negatives, foreigners = np.mean(kinds, axis=0)
    singles = dataset.train.packed._index.single_share
    assert 0.25 <= singles < 0.33 and cuts == {2, 4, 10}
    assert negatives == approx(0.5 + singles / 2, abs=0.02)
    assert foreigners == approx(singles if objective == "mlm_sop" else negatives, abs=0.01)
    assert f"{0.5 + singles / 2:.0%} negative" in dataset.coverage["Pairs"]


def test_a_pair_that_is_too_long_is_trimmed_on_its_longer_side_at_both_ends(tmp_path):
    pairs = [
        (a, b)
        for a, b, label in sides(rows_for("mlm_sop", tmp_path, [[3, 13]], 16, 600))
        if not label
    ]
    assert {(len(a), len(b)) for a, b in pairs} == {(3, 10)}
    fronts = np.bincount([b[0] - 3 for _, b in pairs]) / len(pairs)
    assert fronts == approx([1 / 8, 3 / 8, 3 / 8, 1 / 8], abs=0.07)


def test_a_tenth_of_the_examples_aim_at_a_shorter_length(tmp_path):
    lengths = (rows_for("mlm_sop", tmp_path, [[1] * 2900], 23, 3000)["document_ids"] == 0).sum(
        axis=1
    )
    assert 0.04 < (lengths < 23).mean() < 0.16


def test_a_sentence_longer_than_a_row_is_not_lost(tmp_path):
    rows = rows_for("mlm_sop", tmp_path, [[200, 3]] * 2, 16, 3000)
    assert set(rows["original_ids"].ravel()) >= set(range(FIRST_WORD, FIRST_WORD + 406))


@pytest.mark.parametrize(
    ("objective", "documents", "message"),
    [
        ("mlm_sop", [[5]] * 50, "100% of the examples .* single sentence.* 100% of the pairs"),
        ("mlm_nsp", [[5] * 50], "is one document"),
    ],
)
def test_a_corpus_without_balanced_pairs_is_refused(tmp_path, objective, documents, message):
    with pytest.raises(UserError, match=message):
        dataset_for(objective, tmp_path, documents, 32, training=True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "marked",
    [
        'Mr. Day came at 3.15 with J. K. Smith.| "Who?" he said.| "No!"| Well...| Then|\nlines',
        "it was late.| we left!|\nok.|\nyes",
        "今天下雨。|他说：“走吧！”|好吗？|用了3.5个小时!|不错",
    ],
)
def test_sentences_end_at_punctuation_and_line_ends(family, marked):
    texts = found(find_sentences, marked.replace("|", ""), tokenizer=family_tokenizer(family))
    assert texts == [sentence.strip() for sentence in marked.split("|")]
