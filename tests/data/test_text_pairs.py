"""Corpora of pairs: reading them, and their rows."""

import json
import logging
import random

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pretrain.boundaries.sources import BoundarySources
from pretrain.config.data import DataSettings
from pretrain.config.presets import masking_presets
from pretrain.corpus.splits import prepare_corpus
from pretrain.data.text_pairs import PackedPairs
from pretrain.errors import UserError
from pretrain.objectives.base import objective_named
from pretrain.training.inputs import dataset_of
from tests.data.support import NUMBERED, saved
from tests.support import preset

LABELLED = ["text", "text_pair", "label"]


def pairs_of(lengths):
    """No word occurs twice."""
    words = (f"w{index}" for index in range(3000))
    return [tuple(" ".join(next(words) for _ in range(n)) for n in each) for each in lengths]


PAIRS = pairs_of((1 + n % 5, 1 + n % 7) for n in range(40))
ROWS = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def corpus_in(*paths, **settings):
    names = list(map(str, paths))
    return prepare_corpus(DataSettings(train=names, validation=names, **settings), NUMBERED)


def rows_of(corpus, masking="ngram", objective="mlm", epoch=0):
    strategy = preset(masking) if isinstance(masking, str) else masking
    boundaries = BoundarySources(strategy, corpus.tokenizer, lambda: corpus.mined)
    objective = objective_named(objective)
    rows = dataset_of(corpus.train, boundaries, objective, corpus.vocabulary, 0, False).train
    return rows.read(epoch * len(rows.packed) + np.arange(len(rows.packed)))


def documents_of(rows):
    """Each document's texts, once its ids, segments and positions are those of the tokenizer."""
    found = []
    for number, owners in enumerate(rows["document_ids"]):
        for owner in range(owners.max() + 1):
            own = {name: array[number, owners == owner].tolist() for name, array in rows.items()}
            written = " ".join(NUMBERED.convert_ids_to_tokens(own["original_ids"][1:-1]))
            plain = NUMBERED(*(texts := tuple(written.split(" [SEP] "))))
            assert own["original_ids"] == plain.input_ids
            assert own["token_type_ids"] == plain.token_type_ids
            assert own["position_ids"] == list(range(len(plain.input_ids)))
            found.append(texts)
    return found


def in_any_order(documents):
    return sorted(map(sorted, documents))


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.tsv", f"text\ttext_pair\n{ROWS}", {}),
        ("a.csv", "Title\n\nText;Text Pair\r\n" + ROWS.replace("\t", ";") + ";\n", {}),
        ("a.tsv", f"q1\tq2\n{ROWS}", {"text_field": "q1", "pair_field": "q2"}),
        ("a.tsv", ROWS, {"columns": LABELLED}),
        ("a.csv", ROWS.replace("\t", ","), {"columns": LABELLED}),
        ("a.txt", ROWS.replace("\n", "\t1\n"), {"columns": LABELLED}),
        ("a.tsv", "text\ttext_pair\n" + ROWS.replace("\t", "<br>\t<p>"), {"strip_html": True}),
        ("a.json", json.dumps([{"text_pair": b, "text": a} for a, b in PAIRS]), {}),
        ("a.parquet", None, {}),
    ],
    ids=range(9),
)
def test_every_pair_is_read_once_an_epoch(tmp_path, name, content, settings):
    path = saved(tmp_path, name, content or "")
    if content is None:
        parquet.write_table(pa.table(list(zip(*PAIRS, strict=True)), LABELLED[:2]), path)
    rows = rows_of(corpus_in(path, max_length=32, **settings))
    assert in_any_order(documents_of(rows)) == in_any_order(PAIRS)
    assert rows["document_ids"].max() > 1


def test_the_order_is_drawn_afresh_each_epoch(tmp_path):
    corpus = corpus_in(saved(tmp_path, "a.tsv", ROWS), columns=LABELLED)
    epochs = [set(documents_of(rows_of(corpus, epoch=epoch))) for epoch in range(20)]
    assert set.union(*epochs) == {*PAIRS, *(pair[::-1] for pair in PAIRS)}
    assert 350 < sum(len(each & set(PAIRS)) for each in epochs) < 450


@pytest.mark.parametrize("masking", masking_presets())
@pytest.mark.slow
def test_every_strategy_masks_both_texts_and_nothing_else(tmp_path, masking):
    content = "".join(f"{a}\t{b}\n" for a, b in pairs_of([(20, 25)] * 30))
    corpus = corpus_in(saved(tmp_path, "a.tsv", content), columns=LABELLED)
    rows = rows_of(corpus, masking)
    targets = rows["labels"] != -100
    assert len(documents_of(rows)) == 30
    assert set(rows["token_type_ids"][targets]) == {0, 1}
    assert (rows["original_ids"][targets] > 4).all()


def test_a_long_pair_loses_text_from_its_longer_side(tmp_path):
    content = "".join(f"{a}\t{b}\n" for a, b in pairs_of([(3, 30), (30, 2), (20, 20), (6, 7)]))
    corpus = corpus_in(saved(tmp_path, "a.tsv", content), columns=LABELLED, max_length=16)
    lengths = [[len(text.split()) for text in each] for each in documents_of(rows_of(corpus))]
    assert in_any_order(lengths) == [[2, 11], [3, 10], [6, 7], [6, 7]]
    assert "3 are too long for a row, and lose 66 tokens" in PackedPairs(corpus.train).account


def test_single_texts_beside_pairs_lose_nothing(tmp_path):
    single = [f"w{n}" for n in range(2900, 2970)]
    paths = saved(tmp_path, "a.tsv", f"text\ttext_pair\n{ROWS}"), tmp_path / "b.txt"
    paths[1].write_text(" ".join(single))
    documents = documents_of(rows_of(corpus_in(*paths, max_length=32)))
    assert in_any_order(each for each in documents if len(each) == 2) == in_any_order(PAIRS)
    assert sorted(" ".join(each[0] for each in documents if len(each) == 1).split()) == single


def test_pairs_in_many_parts_of_a_file_are_all_found(tmp_path, monkeypatch):
    monkeypatch.setattr("pretrain.corpus.ranges.PART_BYTES", 300)
    lines = "".join(json.dumps({"text": a, "text_pair": b}) + "\n" for a, b in PAIRS)
    for path in (saved(tmp_path, "a.jsonl", lines), saved(tmp_path, "a.json", f" {lines}")):
        corpus = corpus_in(path, workers=1)
        assert len(corpus.train.tokens.reading.parts) > 2
        assert in_any_order(documents_of(rows_of(corpus))) == in_any_order(PAIRS)


def test_a_pair_is_held_out_with_its_copy_in_the_other_order(tmp_path):
    both = [*PAIRS, *(pair[::-1] for pair in PAIRS)]
    random.Random(0).shuffle(both)
    path = saved(tmp_path, "a.tsv", "".join(f"{a}\t{b}\n" for a, b in both))
    settings = DataSettings(train=str(path), columns=LABELLED, validation_share=0.2)
    corpus = prepare_corpus(settings, NUMBERED)
    assert not (corpus.train.counts * corpus.validation.counts).any()
    assert corpus.validation.statistics.duplicates == corpus.validation.statistics.documents / 2
    assert corpus_in(path, columns=LABELLED, deduplicate=True).train.tokens.removed == 40


@pytest.mark.parametrize(("row", "lacking"), [("w1\t \n", "text_pair"), ("\tw1\n", "text")])
def test_a_record_with_one_text_is_named_and_counted(tmp_path, row, lacking):
    path = saved(tmp_path, "a.tsv", f"text\ttext_pair\n{row}{ROWS}")
    with pytest.raises(UserError, match=f"line 2: this pair has only one text, since '{lacking}'"):
        corpus_in(path)
    corpus = corpus_in(path, skip_bad_records=1)
    assert corpus.train.tokens.log.bad == 1
    assert in_any_order(documents_of(rows_of(corpus))) == in_any_order(PAIRS)


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.tsv", f"text\tq2\n{ROWS}", {"pair_field": "q3"}, "no field 'q3'"),
        ("a.txt", ROWS, {"pair_field": "q2"}, "read as plain text"),
        ("a.tsv", "".join(f"{a}\t1\n" for a, _ in PAIRS), {"columns": LABELLED}, "like labels"),
        ("a.tsv", "".join(f"w1\t0.{n}\n" for n in range(9)), {"columns": LABELLED}, "like labels"),
        ("a.csv", "w1, w2 w3,good\n" * 9, {"columns": ["text", "label"]}, "like labels"),
        ("a.tsv", "text\ttext_pair\n" + "w1\t\n" * 30 + ROWS, {}, "first records have none"),
        ("a.tsv", ROWS, {}, "Call a column of second texts text_pair"),
    ],
    ids=range(7),
)
def test_what_could_be_misread_is_refused(tmp_path, name, content, settings, message):
    with pytest.raises(UserError, match=message):
        corpus_in(saved(tmp_path, name, content), **settings)


def test_a_column_that_is_not_read_is_named(tmp_path):
    path = saved(tmp_path, "a.tsv", f"text\ttext_pair\n{ROWS}")
    tokens = corpus_in(path, pair_field=None).train.tokens
    assert (tokens.log.unused_fields, tokens.has_pairs) == (["text_pair"], False)


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "tabs divide"), ({"columns": ["text", "label"]}, "holds text")]
)
def test_pairs_that_are_read_as_something_else_bring_a_warning(tmp_path, settings, message):
    (note,) = corpus_in(saved(tmp_path, "a.txt", ROWS), **settings).train.tokens.log.notes
    assert note[0] == logging.WARNING and message in note[1]


def test_a_query_of_a_permutation_is_in_its_targets_segment(tmp_path):
    corpus = corpus_in(saved(tmp_path, "a.tsv", ROWS), columns=LABELLED, max_length=32)
    masking = preset("xlnet", rate=0.3, mask_share=0, random_share=0)
    rows = rows_of(corpus, masking, "permutation")
    ids, segments = (rows[name][:, :32].ravel() for name in ("original_ids", "token_type_ids"))
    targets, of_words = rows["labels"] != -100, dict(zip(ids, segments, strict=True))
    assert [of_words[n] for n in rows["labels"][targets]] == list(rows["token_type_ids"][targets])
    assert not np.isin(rows["original_ids"][rows["sides"] > 0], rows["labels"]).any()
    with pytest.raises(UserError, match="its own use for segments"):
        rows_of(corpus, "mass", "mass")
