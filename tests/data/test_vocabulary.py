"""A trained vocabulary loses no text, and neither does its export in plain transformers."""

import json
import random
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, BertConfig, BertTokenizer

from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus.text import Text
from pretrain.corpus.tokens import tokenise
from pretrain.tokenization import training
from tests.data.support import saved
from tests.support import story

KINDS = ["wordpiece", "bpe", "characters"]
WORDS = (
    "किताब कुल कल हूँ schön schon Işık ışık İzmir öldü oldu của cửa ไม่ ไม้ かき がぎ 한국어 "
    "мой мои ёж προϊόν שָׁלוֹם كَتَبَ می\u200cخواهم ශ්\u200dරී தமிழ் \ue000"
)
BLOCKS = {
    "Latin": (0x41, 0x24F), "Vietnamese": (0x1E00, 0x1EFF), "marks": (0x300, 0x36F),
    "Greek": (0x370, 0x3FF), "Cyrillic": (0x400, 0x52F), "Armenian": (0x531, 0x587),
    "Hebrew": (0x591, 0x5EA), "Arabic": (0x610, 0x6FF), "Devanagari": (0x900, 0x97F),
    "Bengali": (0x980, 0x9FF), "Tamil": (0xB80, 0xBFF), "Sinhala": (0xD80, 0xDFF),
    "Thai": (0xE01, 0xE4E), "Tibetan": (0xF40, 0xFBC), "Myanmar": (0x1000, 0x109F),
    "Georgian": (0x10A0, 0x10FF), "jamo": (0x1100, 0x11FF), "Ethiopic": (0x1200, 0x135F),
    "Khmer": (0x1780, 0x17DD), "kana": (0x3041, 0x30FF), "Hangul": (0xAC00, 0xD7A3),
    "Adlam": (0x1E900, 0x1E94B),
}  # fmt: skip


def trained(folder, text, **options):
    found = Text.find("", str(saved(folder, "text.txt", text)), DataSettings(format="text"))
    chosen = TokenizerSettings(**{"vocab_size": 400} | options)
    return training.trained_tokenizer(found, chosen), found


def exported(folder, tokenizer):
    BertConfig().save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return AutoTokenizer.from_pretrained(folder / "model")


def back(tokenizer, text):
    return tokenizer.decode(tokenizer(text, add_special_tokens=False).input_ids)


def caseless(text):
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def words_of(block):
    letters = st.characters(min_codepoint=block[0], max_codepoint=block[1], categories=["L", "M"])
    repeats = st.sampled_from([1, 1, 1, 40])
    return st.builds(str.__mul__, st.text(letters | st.just("a"), min_size=1, max_size=8), repeats)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.one_of(map(words_of, BLOCKS.values())), min_size=8, max_size=30),
    st.sampled_from(["NFC", "NFD", None]),
    st.booleans(),
)
def test_every_word_of_any_script_comes_back(tmp_path_factory, kind, words, form, cased):
    folder, text = tmp_path_factory.mktemp("scripts"), " ".join(words)
    text = unicodedata.normalize(form, text) if form else text
    tokenizer, found = trained(folder, text, kind=kind, cased=cased)
    plain = exported(folder, tokenizer)
    same = (lambda each: unicodedata.normalize("NFC", each)) if cased else caseless
    assert same(back(plain, text)) == same(text)
    tokens = tokenise(found, tokenizer)
    assert tokens.ids.read(0, len(tokens.ids)).tolist() == plain(text).input_ids[1:-1]


@pytest.mark.parametrize("kind", KINDS)
def test_words_that_differ_in_a_mark_stay_apart_however_they_are_composed(tmp_path, kind):
    tokenizer, _ = trained(tmp_path, WORDS, kind=kind)
    plain, decomposed = exported(tmp_path, tokenizer), unicodedata.normalize("NFD", WORDS)
    assert back(plain, WORDS) == back(plain, decomposed) == WORDS.lower()
    assert trained(tmp_path, decomposed, kind=kind)[0].get_vocab() == tokenizer.get_vocab()


def test_a_long_word_goes_on_in_continuing_pieces_and_a_typed_hash_does_not(tmp_path):
    word = "".join(random.Random(0).choices("acdefghiklmnpqrstvwy", k=5000))
    plain = exported(tmp_path, trained(tmp_path, f"{word} ##title c##")[0])
    first, *rest = plain.tokenize(word)
    assert first + "".join(token[2:] for token in rest) == word == back(plain, word)
    assert back(plain, "##title c##") == "# # title c # #"


def test_ordinary_text_has_the_tokens_and_segments_that_berts_tokenizer_gives(tmp_path):
    text = story(50) + "It's $5 (or so)... a+b=c ~ ^_^ 中文，好。"
    ours = trained(tmp_path, text)[0]
    berts = BertTokenizer(vocab=ours.get_vocab())
    assert exported(tmp_path, ours)(text, "a [MASK]") == berts(text, "a [MASK]")


@pytest.mark.parametrize("period", [2, 3, 4])
def test_the_sample_does_not_fall_in_step_with_the_file(tmp_path, monkeypatch, period):
    text = ("the river rose\n\n" * (period - 1) + "река поднялась\n\n") * 300
    monkeypatch.setattr(training, "SAMPLE_CHARACTERS", 14 * 300)
    assert {"river", "река"} <= trained(tmp_path, text)[0].get_vocab().keys()


@pytest.mark.slow
def test_dna_trains_with_a_token_for_each_base(pretrain, small, tmp_path):
    bases = ("".join(random.Random(n).choices("ACGT", k=150)) for n in range(30))
    saved(tmp_path, "a.fasta", "".join(f">gene\n{each[:70]}\n{each[70:]}\n" for each in bases))
    asked = [*small, "data.train=a.fasta", "tokenizer.kind=characters", "tokenizer.cased=true"]
    pretrain("train", *asked, "run.dir=run")
    assert AutoTokenizer.from_pretrained(tmp_path / "run/model").tokenize("GA[MASK]C") == [
        *("G", "A", "[MASK]", "C")
    ]
    row = json.loads(pretrain("inspect", *asked, "format=jsonl", "rows=1").out)
    assert set(row["tokens"]) - {"[CLS]", "[SEP]"} == set("ACGT")
