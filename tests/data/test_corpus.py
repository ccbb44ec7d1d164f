import os
import pickle
import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.cache import entries as cache
from pretrain.cache import fingerprints, tables
from pretrain.config.data import DataSettings
from pretrain.corpus.documents import Listed
from pretrain.corpus.splits import Split, prepare_corpus
from pretrain.data.packing import PackedRows
from pretrain.errors import UserError
from tests.data.support import NUMBERED, corpus_of, numbered_text, pieces, token_ids
from tests.support import run, story


def row_by_row(documents, row_length):
    """The rows that stored runs were trained on."""
    row, free = [], row_length
    for start, stop in documents:
        while start < stop:
            taken = min(stop - start, free - 2)
            row.append((start, start + taken))
            start, free = start + taken, free - taken - 2
            if free <= 2:
                yield row
                row, free = [], row_length
    yield from [row] * bool(row)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 100), min_size=1, max_size=50).filter(any), st.integers(3, 40))
def test_packing_keeps_every_token_and_fills_the_rows(lengths, row_length):
    bounds = np.cumsum([0, *lengths]).tolist()
    tokens = SimpleNamespace(key=bounds, ids=None, text=SimpleNamespace(location=""))
    documents = Listed(np.array(bounds[:-1]), np.array(bounds[1:]), None)
    packed = PackedRows(Split("", tokens, None, documents, None, row_length))
    rows = packed.pieces(np.arange(len(packed)))
    assert rows == list(row_by_row(pairwise(bounds), row_length))
    spans = [span for row in rows for span in row]
    assert [token for span in spans for token in range(*span)] == list(range(sum(lengths)))
    assert not any(start < bound < stop for start, stop in spans for bound in bounds)
    widths = [sum(stop - start + 2 for start, stop in row) for row in rows]
    assert max(widths) <= row_length
    assert all(width >= row_length - 2 for width in widths[:-1])


def test_long_documents_continue_in_the_next_row(tmp_path):
    corpus = corpus_of(tmp_path, numbered_text([3, 20, 50]), max_length=16)
    assert [len(piece) for piece in pieces(corpus.train)] == [3, 9, 11, 1, 14, 14, 14, 7]
    assert token_ids(corpus.train) == list(range(5, 5 + 73))


@pytest.mark.parametrize("lengths", [[2000], [1500, 3], [10] * 200, [1] * 40, [1, 1]])
def test_held_out_text_is_never_trained_on_and_nothing_is_lost(tmp_path, lengths):
    corpus = corpus_of(tmp_path, numbered_text(lengths), hold_out=True, max_length=16)
    train, validation = token_ids(corpus.train), token_ids(corpus.validation)
    assert sorted(train + validation) == list(range(5, 5 + sum(lengths)))
    assert 0.05 * sum(lengths) <= len(validation) <= 0.06 * sum(lengths) + 1
    assert np.flatnonzero(corpus.train.counts).tolist() == train

    longer = corpus_of(tmp_path, numbered_text(lengths), hold_out=True, max_length=64)
    assert token_ids(longer.validation) == validation


def test_chunks_of_a_long_document_give_the_tokens_of_the_whole(tmp_path):
    text = story(2000).replace("\n", " ") + "没有空格的句子。" * 5000
    corpus = corpus_of(tmp_path, text, tokenizer=None)
    assert corpus.train.statistics.documents == 1
    assert token_ids(corpus.train) == corpus.tokenizer(text, add_special_tokens=False).input_ids


def test_special_tokens_in_the_text_stay_text(tmp_path):
    corpus = corpus_of(tmp_path, "a [MASK] b [SEP] c", tokenizer=None)
    assert corpus.tokenizer.decode(token_ids(corpus.train)) == "a [ mask ] b [ sep ] c"
    assert corpus.tokenizer.tokenize("a [MASK]") == ["a", "[MASK]"]


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize(
    "name",
    ["google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"],
)
def test_published_tokenizers_neither_truncate_nor_find_special_tokens(
    tmp_path, hub_tokenizer, name
):
    tokenizer = hub_tokenizer(name)
    text = story(400).replace("\n", " ").strip()
    expected = tokenizer(text, add_special_tokens=False).input_ids
    tokenizer("leaves truncation switched on", truncation=True, max_length=4)
    assert token_ids(corpus_of(tmp_path, text, tokenizer).train) == expected

    specials = "a [MASK] b [SEP] c <mask> d </s> e <s> f <pad>"
    ids = token_ids(corpus_of(tmp_path, specials, tokenizer).train)
    assert not set(ids) & set(tokenizer.all_special_ids)
    assert tokenizer.decode(ids).replace(" ", "") == specials.replace(" ", "")


@pytest.mark.slow
def test_the_vocabulary_is_the_same_in_every_process(tmp_path):
    rng = np.random.default_rng(0)
    words = ("".join(rng.choice(list("abcdefghijklmnopé语言"), 5)) for _ in range(4000))
    (tmp_path / "ties.txt").write_text(" ".join(words), encoding="utf-8")
    script = (
        "from pretrain.corpus.text import *; from pretrain.tokenization.training import *;"
        "print(ascii(train_vocabulary(Text.find('', 'ties.txt', DataSettings()),"
        "TokenizerSettings(vocab_size=1500))))"
    )
    first, second = (
        run(sys.executable, "-c", script, cwd=tmp_path, env={"RAYON_NUM_THREADS": threads}).out
        for threads in "13"
    )
    assert first == second
    assert first.count(",") == 1499


def test_the_cache_follows_content_and_settings_and_not_names(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprints, "_SMALLEST_REMEMBERED", 0)

    def entries_after(name, **options):
        corpus = prepare_corpus(DataSettings(train=str(tmp_path / name), **options), NUMBERED)
        ids = sorted(token_ids(corpus.train) + token_ids(corpus.validation))
        return len(list((tmp_path / "cache/tokens").glob("*/"))), ids

    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("w1 w2\nw3\n")
    assert entries_after("a.txt") == (1, [6, 7, 8])
    assert entries_after("b.txt", max_length=16) == (1, [6, 7, 8])
    assert entries_after("a.txt", documents="lines") == (2, [6, 7, 8])

    before = (tmp_path / "a.txt").stat()
    (tmp_path / "a.txt").write_text("w1 w2\nw4\n")
    os.utime(tmp_path / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert entries_after("a.txt") == (3, [6, 7, 9])


def test_a_failed_build_leaves_no_entry():
    def fail(folder):
        (folder / "half").write_text("")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        cache.cached("test", "failing", fail)
    folder = cache.cached("test", "failing", lambda folder: (folder / "whole").write_text(""))
    assert {path.name for path in folder.iterdir()} == {"whole", "manifest.json"}


def test_a_column_reads_across_folders_and_pickles_by_path(tmp_path):
    folders = [tmp_path / str(number) for number in range(5)]
    for folder, span in zip(folders, pairwise([0, 1000, 1000, 1001, 3000, 5000]), strict=True):
        folder.mkdir()
        with tables.write_table(folder, value="int64") as writer:
            writer.append(value=np.arange(*span))
    stored = pickle.dumps(tables.Column.of(folders, "value"))
    column = pickle.loads(stored)
    assert len(stored) < 2000
    for start, stop in [(0, 1000), (999, 1001), (1000, 1001), (500, 4500), (1, 5000)]:
        for read in (column.read, column.load):
            assert read(start, stop).tolist() == list(range(start, stop))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "corpus.txt holds no text"),
        ("\n \n\t\n", "corpus.txt holds no text"),
        ("\x01\u200b\n", "corpus.txt holds no text"),
        ("w1", "too short to hold a part out"),
        ("使用语言模型来预测下一个词", r"100.0% of the tokens .* are \[UNK\]"),
    ],
)
def test_useless_text_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        corpus_of(tmp_path, text, hold_out=True)


def test_unknown_tokens_can_be_allowed(tmp_path):
    corpus = corpus_of(tmp_path, "w1 语言模", max_unknown_share=1)
    assert corpus.train.unknown_share(corpus.tokenizer) == 0.75
