"""Mixing, de-duplication, the report, vocabularies, and going on after an interruption."""

import json
import re
from functools import partial

import numpy as np
import pytest

from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus.splits import prepare_corpus
from pretrain.tokenization.training import trained_tokenizer
from tests.data.support import NUMBERED, corpus_of, numbered_text, token_ids
from tests.support import CHINESE, story


@pytest.mark.parametrize("objective", ["mlm", "mlm_sop"])
def test_sources_mix_by_weight_and_each_goes_through_its_own_epochs(pretrain, tmp_path, objective):
    for name, count, first in (("a.txt", 100, 0), ("b.txt", 10, 2000)):
        text = numbered_text([6] * count, first)
        (tmp_path / name).write_text(re.sub(r"(\S+ \S+ \S+) ", r"\1\n", text))
    NUMBERED.save_pretrained(tmp_path / "words")
    length = 8 if objective == "mlm" else 64
    asked = ["data.train=[a.txt,b.txt]", "data.weights=[1,3]", "data.validation=a.txt"]
    asked += ["tokenizer.name=words", f"data.max_length={length}", f"objective={objective}"]
    printed = pretrain("inspect", *asked, "format=jsonl", "rows=400").out.splitlines()
    owners = np.array([int(json.loads(line)["tokens"][1][1:]) for line in printed])
    assert (owners >= 2000).reshape(-1, 4).sum(axis=1).tolist() == [3] * 100
    if objective == "mlm":
        assert sorted(owners[owners < 2000]) == list(range(0, 600, 6))
        assert set(np.unique(owners[owners >= 2000], return_counts=True)[1]) == {30}
        assert "b.txt: 75.0% of the rows (1,440.00 epochs)" in pretrain("prepare", *asked).out
    assert (
        "each of the 2 sources" in pretrain("prepare", *asked, "data.weights=[1]", fails=True).err
    )


def test_the_report_counts_what_is_there(pretrain, tmp_path):
    texts = ["w1 w2 w3", None, "w4", "w1  w2 w3", "", "w5 w6 w7 w8 w9 what", "w1 w2 w3"]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    (tmp_path / "b.txt").write_text("w4\n\nw10")
    NUMBERED.save_pretrained(tmp_path / "words")
    asked = ["prepare", "data.train=a.jsonl", "data.validation=b.txt", "tokenizer.name=words"]
    outcome = pretrain(*asked, "train.steps=3", "train.batch_size=2")
    for fact in [
        "16 tokens from 5 documents in 1 rows",
        "11.76% of the characters in a.jsonl",
        "Read           5 documents",
        "1 to 6 tokens; half within 3",
        "2 rows with no text",
        "2 documents repeat",
        "1 validation documents are in the training text",
        "(6.00 epochs)",
    ]:
        assert fact in outcome.out
    assert "2 rows of a.jsonl have no text" in outcome.err
    shown = pretrain(*asked, "data.deduplicate=true").out
    assert "10 tokens from 3 documents" in shown and "2 documents removed" in shown
    assert "4 tokens from 2 documents" in pretrain(*asked, "data.max_documents=2").out


def test_after_deduplication_no_held_out_document_is_trained_on(tmp_path):
    text = "\n".join([numbered_text([4] * 100)] * 3)
    corpus = corpus_of(tmp_path, text, hold_out=True, deduplicate=True)
    train, validation = token_ids(corpus.train), token_ids(corpus.validation)
    assert sorted(train + validation) == list(range(5, 405)) and len(validation) == 20
    assert corpus.train.counts.nonzero()[0].tolist() == train


@pytest.mark.parametrize("cased", [False, True])
@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_trained_vocabularies_keep_case_as_asked_and_survive_saving(tmp_path, kind, cased):
    from transformers import AutoTokenizer

    (tmp_path / "a.txt").write_text(story(50) + CHINESE.read_text("utf-8"), "utf-8")
    settings = TokenizerSettings(kind=kind, cased=cased, vocab_size=1500)
    corpus = prepare_corpus(
        DataSettings(train=str(tmp_path / "a.txt")),
        None,
        partial(trained_tokenizer, settings=settings),
    )
    assert corpus.train.unknown_share(corpus.tokenizer) == 0
    corpus.tokenizer.save_pretrained(tmp_path / "saved")
    tokens = AutoTokenizer.from_pretrained(tmp_path / "saved")("The [MASK] kneads").tokens()
    last = "Ġkneads" if kind == "bpe" else "kneads"
    assert tokens == ["[CLS]", "The" if cased else "the", tokens[2], last, "[SEP]"]
    assert tokens[2].strip() == "[MASK]"
