"""A text is prepared in parts, and where they end changes nothing."""

import gzip
import json
import random
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pretrain.boundaries import mining
from pretrain.boundaries import tags as layers
from pretrain.boundaries.sources import BoundarySources
from pretrain.cache import fingerprints, workers
from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus import documents, passes, ranges
from pretrain.corpus.splits import prepare_corpus
from pretrain.errors import UserError
from pretrain.tokenization.training import trained_tokenizer
from tests.boundaries.support import scored_exactly
from tests.data.support import NUMBERED, numbered_text, pieces, saved, token_ids
from tests.support import CHINESE, preset, story, summary

TEXT = story(80) + "\n" + CHINESE.read_text("utf-8")[:1500] + "\n\nI like C++ and New York.\n" * 9
DOCUMENTS = TEXT.split("\n\n")
RECORDS = [{"text": text, "names": [[0, 2]]} for text in DOCUMENTS]


def as_parquet(records):
    parquet.write_table(pa.Table.from_pylist(records), sink := pa.BufferOutputStream(), 7)
    return sink.getvalue().to_pybytes()


FILES = {
    "a.txt": TEXT,
    "windows.txt": "\ufeff" + TEXT.replace("\n\n", "\n \n").replace("\n", "\r\n"),
    "a.txt.gz": gzip.compress(TEXT.encode()),
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a.json": json.dumps(RECORDS),
    "a.parquet": as_parquet(RECORDS),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def divide(tmp_path, monkeypatch):
    def from_now_on():
        monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "divided"))
        monkeypatch.setattr(ranges, "PART_BYTES", 1000)
        monkeypatch.setattr(passes, "BATCH_CHARACTERS", 300)
        monkeypatch.setattr(documents, "BLOCK", 32)
        monkeypatch.setattr("pretrain.corpus.text._CHARACTERS_BETWEEN_CHECKS", 100)
        monkeypatch.setattr(layers, "_BLOCK_TOKENS", 700)

    return from_now_on


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = saved(tmp_path_factory.mktemp("tokenizer"), "a.txt", TEXT)
    settings = TokenizerSettings(vocab_size=700, cased=True)
    return prepare_corpus(
        DataSettings(train=str(path)), None, partial(trained_tokenizer, settings=settings)
    ).tokenizer


def prepared(path, tokenizer=NUMBERED, **settings):
    data = DataSettings(train=str(path), max_length=32, **settings)
    return prepare_corpus(data, tokenizer)


def tags_of(corpus, masking, **changes):
    strategy = preset(masking, **changes)
    sources = BoundarySources(strategy, corpus.tokenizer, lambda: corpus.mined)
    found = [sources.tags_of(kind, corpus.train.tokens) for kind in strategy.unit_kinds]
    return [(each.tags.load(0, len(each.tags)).tolist(), each.coverage) for each in found]


def everything(corpus):
    splits, tokens = (corpus.train, corpus.validation), corpus.train.tokens
    counted = [(each.statistics.duplicates, each.statistics.lengths) for each in splits]
    return [*map(pieces, splits), counted, corpus.overlap, corpus.fingerprints, tokens.skipped]


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in FILES]
    + [("a.txt", {"documents": "lines", "deduplicate": True}), ("a.txt", {"max_documents": 50})],
)
def test_a_divided_file_gives_the_rows_of_a_whole_one(tmp_path, tokenizer, divide, name, settings):
    path = saved(tmp_path, name, FILES[name])
    whole = everything(prepared(path, tokenizer, **settings))
    divide()
    corpus = prepared(path, tokenizer, **settings)
    assert everything(corpus) == whole and len(corpus.train.tokens.reading.parts) > 3


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.slow
def test_boundaries_do_not_depend_on_parts_or_processes(
    tmp_path, tokenizer, divide, monkeypatch, name
):
    lexicon = saved(tmp_path, "phrases.txt", "near the\nthe harbour\nthe valley\n")

    def all_tags():
        corpus = prepared(saved(tmp_path, name, FILES[name]), tokenizer, workers=2)
        sentences = layers.cached_tags(corpus.train.tokens, layers.SENTENCES).tags
        named = [{"lexicon": lexicon}, {"annotations": "names"}]
        found = [tags_of(corpus, masking) for masking in ("pmi", "ernie")]
        found += [tags_of(corpus, "phrase", **each) for each in named]
        assert all(each[-1][1].inside for each in found)
        return found, sentences.load(0, len(sentences)).tolist()

    whole = all_tags()
    divide()
    monkeypatch.setattr(workers, "_LEAST_FOR_PROCESSES", 0)
    assert all_tags() == whole


@pytest.mark.parametrize("sample", [1 << 20, 8192])
@pytest.mark.slow
def test_the_parallel_miner_counts_frequent_ngrams_exactly(
    tmp_path, tokenizer, divide, monkeypatch, sample
):
    divide()
    monkeypatch.setattr(ranges, "PART_BYTES", 8000)
    monkeypatch.setattr(mining, "SAMPLE_TOKENS", sample)
    monkeypatch.setattr(mining, "TASK_TOKENS", 5000)
    corpus = prepared(saved(tmp_path, "a.txt", story(600)), tokenizer)
    words = BoundarySources(preset("pmi"), tokenizer, None).tags_of("word", corpus.train.tokens)
    assert len(words.tags) > 2 * 8192
    expected = scored_exactly(words.blocks, 30)
    for length, scored in mining.count_and_score(words, 30).items():
        assert len(scored.hashes) and all(map(np.array_equal, scored, expected[length]))


def test_duplicates_are_counted_and_removed_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BLOCK", 16)
    chance = random.Random(0)
    numbers = [chance.choice([7, chance.randrange(900)]) for _ in range(3000)]
    path = saved(tmp_path, "a.txt", "".join(f"w{each}\n\n" for each in numbers))
    asked = {"validation": str(saved(tmp_path, "b.txt", "w7\n\nw999\n\nw7"))}
    corpus = prepared(path, **asked)
    assert (corpus.train.statistics.duplicates, corpus.overlap) == (3000 - len(set(numbers)), 2)
    kept = token_ids(prepared(path, deduplicate=True, **asked).train)
    assert kept == [each + 5 for each in Counter(numbers)]


@pytest.mark.parametrize(("tiny", "most"), [(0, 1), (1 << 16, 2)])
def test_a_file_costs_only_itself_or_its_group(tmp_path, cache, monkeypatch, tiny, most):
    monkeypatch.setattr(fingerprints, "_TINY", tiny)
    monkeypatch.setattr(fingerprints, "_GROUP_BYTES", 2048)
    for number in range(0, 60, 2):
        saved(tmp_path, f"text/{number:02}.txt", numbered_text([9, 9], 20 * number))

    def new_entries():
        before = set(cache.glob("*/*/"))
        tags_of(prepared(tmp_path / "text"), "whole_word")
        added = Counter(path.parent.name for path in set(cache.glob("*/*/")) - before)
        assert added["tokens"] == added["tags"]
        return added["tokens"]

    assert 3 < new_entries() <= (15 if tiny else 30)
    saved(tmp_path, "text/31.txt", "w1 w2")
    assert 1 <= new_entries() <= most
    saved(tmp_path, "text/31.txt", "w1 w3")
    assert 1 <= new_entries() <= most
    (tmp_path / "text/10.txt").unlink()
    assert new_entries() < most


def test_tokens_words_and_sentences_take_one_pass(pretrain, small, monkeypatch):
    passed, write = [], passes.Reading._write_part
    monkeypatch.setattr(passes.Reading, "_write_part", lambda *a: passed.append(write(*a)))
    pretrain("prepare", *small, "masking=pmi", "objective=mlm_sop")
    assert len(passed) == 1


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_broken_record_in_a_range_is_named_by_its_line_in_the_file(tmp_path, divide, line_end):
    divide()
    lines = [json.dumps({"text": f"w{number}"}) for number in range(900)]
    lines[500] = lines[800] = "broken"
    lines[100:400] = ["{}"] * 300 + [" " * 3000]
    path = saved(tmp_path, "a.jsonl", line_end.join(lines))
    with pytest.raises(UserError, match=r"a\.jsonl, line 502: this is not JSON"):
        prepared(path)
    assert len(list(tmp_path.glob("divided/tokens/*/"))) > 2  # the finished parts
    with pytest.raises(UserError, match=r"line 802.*skip_bad_records=1"):
        prepared(path, skip_bad_records=1)
    log = prepared(path, skip_bad_records=2).train.tokens.log
    assert [each.split()[2] for each in log.first_bad] == ["502:", "802:"]


def test_a_pinned_list_is_not_mined_again_for_a_new_file(tmp_path, tokenizer, cache, monkeypatch):
    monkeypatch.setattr(fingerprints, "_TINY", 0)
    old = saved(tmp_path, "text/a.txt", story(200))
    before = tags_of(prepared(tmp_path / "text", tokenizer), "pmi")[1][0]
    saved(tmp_path, "text/b.txt", "The miner digs barley near the coal.\n\n" * 300)
    pinned = tags_of(prepared(tmp_path / "text", tokenizer, mine_from=str(old)), "pmi")[1][0]
    assert pinned[: len(before)] == before and len(list(cache.glob("mined/*/"))) == 1
    assert tags_of(prepared(tmp_path / "text", tokenizer), "pmi")[1][0] != pinned


def test_a_stream_goes_on_after_its_finished_shards(tmp_path, cache, monkeypatch):
    from datasets import IterableDataset

    for number in range(3):
        saved(tmp_path, f"hub/train-{number}.jsonl", json.dumps({"text": f"w{number} w9"}))
    streamed, shard = [], IterableDataset.shard

    def failing_once(rows, count, index):
        streamed.append(index)
        if streamed == [0, 1, 2]:
            raise ConnectionError("the line is down")
        return shard(rows, count, index)

    monkeypatch.setattr(IterableDataset, "shard", failing_once)
    name = f"hf:{tmp_path}/hub"
    with pytest.raises(UserError, match="the line is down"):
        prepared(name)
    ids = prepared(name).train.tokens.ids
    assert streamed == [0, 1, 2, 2] and ids.load(0, 6).tolist() == [5, 14, 6, 14, 7, 14]


@pytest.mark.slow
def test_a_run_is_evaluated_without_the_text_that_it_mined(pretrain, small, tmp_path):
    mined = saved(tmp_path, "mined.txt", story(100))
    pretrain("train", *small, "masking=pmi", f"data.mine_from={mined}", "run.dir=run")
    mined.unlink()
    pretrain("evaluate", "model.from_pretrained=run", "run.dir=scored")
    assert summary(tmp_path / "scored")
