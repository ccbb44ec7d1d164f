"""Lost text is counted in characters, with its cause and the setting that keeps it."""

import random

import pytest
from transformers import BertTokenizer

from pretrain.corpus import passes
from pretrain.tokenization import lost_text
from tests.data.support import corpus_of, saved
from tests.support import family_tokenizer, story, word_tokenizer

LETTERS = [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz"]
UNCASED = word_tokenizer([*LETTERS, "中", "क", "##ल"])
CASED = BertTokenizer(vocab=UNCASED.get_vocab(), do_lower_case=False)


def lost_in(folder, text, tokenizer):
    return corpus_of(folder, text, tokenizer, max_unknown_share=1).train.tokens.lost


@pytest.mark.parametrize(
    ("tokenizer", "text", "characters", "lost"),
    [
        (UNCASED, "Plain  TEXT\nhere 中", 14, {}),
        (UNCASED, "schön कुल", 8, {"marks": 2}),
        (UNCASED, "a\u200cb \ufffd", 4, {"vanished": 2}),
        (UNCASED, "ab " + "acgt" * 30, 122, {"long": 120}),
        (UNCASED, "ab 文 éΩx", 6, {"unknown": 3, "marks": 1}),
        (CASED, "中iPhone中 NBA Ω", 12, {"capitals": 9, "unknown": 1}),
        (family_tokenizer("byte-level"), "schön कुल 😀\u200c", 10, {}),
        (family_tokenizer("sentencepiece"), "the ΩΩΩ near", 10, {"unknown": 3}),
    ],
)
def test_each_lost_character_is_counted_once(tmp_path, tokenizer, text, characters, lost):
    found = lost_in(tmp_path, text, tokenizer)
    assert (found.characters, found.lost) == (characters, lost)


def test_the_estimate_for_a_large_text_is_close(tmp_path, monkeypatch):
    monkeypatch.setattr(lost_text, "EXACT_CHARACTERS", 1)
    monkeypatch.setattr(passes, "BATCH_CHARACTERS", 20_000)
    lengths = random.Random(0).choices(range(60, 300), k=3000)
    found = lost_in(tmp_path, "\n\n".join("a" * length for length in lengths), UNCASED)
    assert found.share == pytest.approx(sum(n for n in lengths if n > 100) / sum(lengths), abs=0.05)


def test_the_report_and_the_warning_give_examples_and_a_setting_that_works(pretrain, tmp_path):
    CASED.save_pretrained(tmp_path / "given")
    saved(tmp_path, "a.txt", "".join(f"{'中' * 31}iPhone中NBA{'中' * 9}\n\n" for _ in range(20)))
    asked = ["data.train=a.txt", "tokenizer.name=given"]
    cased = [*asked, "tokenizer.lowercase=false"]
    for shown in (pretrain("prepare", *cased).out, pretrain("inspect", *cased).err):
        assert "18.00% of the characters in a.txt" in shown
        assert "such as 'iPhone', 'NBA': tokenizer.lowercase=true keeps them" in shown
    mended = pretrain("prepare", *asked)
    assert "0.00% of the characters" in mended.out and "keeps them" not in mended.err


def test_a_trained_vocabulary_loses_neither_marks_nor_long_words(pretrain, tmp_path):
    saved(tmp_path, "a.txt", f"{story(30)}\nहूँ {'acgt' * 200}")
    shown = pretrain("prepare", "data.train=a.txt", "recipe=classic")
    assert "0.00% of the characters" in shown.out and "Warning" not in shown.err


def test_the_report_suggests_stripping_html_when_it_is_common(pretrain, tmp_path):
    saved(tmp_path, "tags.txt", story(30).replace(".\n", ".<br />\n"))
    saved(tmp_path, "none.txt", story(30).replace("near", "<unk> & 1 < 2"))
    assert "data.strip_html=true" in pretrain("prepare", "data.train=tags.txt").out
    assert "HTML" not in pretrain("prepare", "data.train=tags.txt", "data.strip_html=true").out
    assert "HTML" not in pretrain("prepare", "data.train=none.txt").out


@pytest.mark.slow
def test_a_task_that_the_tokenizer_damages_is_warned_of(pretrain, trained, tmp_path):
    saved(tmp_path, "task.csv", "text,label\n" + "the baker Ω,a\nthe sailor,b\n" * 10)
    asked = ["model.from_pretrained=run", "task.train=task.csv", "task.validation=task.csv"]
    told = pretrain("finetune", *asked, "train.steps=1").err
    assert "loses 5.56% of the characters in task.csv" in told
