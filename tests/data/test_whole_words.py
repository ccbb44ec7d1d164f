"""Vocabularies of whole words."""

import pytest
from transformers import AutoTokenizer

from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus.text import Text
from pretrain.errors import UserError
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.export import save_tokenizer
from pretrain.tokenization.pipelines import has_whole_words
from pretrain.tokenization.training import trained_tokenizer
from pretrain.tokenization.unknown import UnknownText
from tests.data.support import saved

IDS = "\n".join(" ".join(str(n * k % 977) for k in range(12)) for n in range(100))


def tokenizer_of(folder, text, **settings):
    found = Text.find("data.train", str(saved(folder, "a.txt", text)), DataSettings())
    return trained_tokenizer(found, TokenizerSettings(**settings))


@pytest.mark.parametrize(
    ("text", "is_coded"),
    [
        (IDS, True),
        (f"Coded texts\n{IDS}".replace(" 5 ", " ， "), True),
        (IDS + "\nIn 1990 there were 12 of them." * 30, False),
        ("Room 101", False),
    ],
    ids=range(4),
)
def test_numbers_are_kept_whole_by_default(tmp_path, text, is_coded):
    assert has_whole_words(tokenizer_of(tmp_path, text)) == is_coded


def test_an_export_never_divides_an_id(tmp_path):
    save_tokenizer(tmp_path / "out", tokenizer_of(tmp_path, IDS), 32)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    pair = tokenizer("12  970", "120000 12")
    assert " ".join(pair.tokens()) == "[CLS] 12 970 [SEP] [UNK] 12 [SEP]"
    assert pair.token_type_ids == [0, 0, 0, 0, 1, 1, 1]
    assert UnknownText(tokenizer).is_most_of(["120000 12"])
    assert not UnknownText(tokenizer).is_most_of(["12 970"])


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, ["c", "b,", "a"]), ({"min_count": 2}, ["c", "b,"]), ({"vocab_size": 6}, ["c"])],
)
def test_the_commonest_words_are_kept(tmp_path, settings, kept):
    tokenizer = tokenizer_of(tmp_path, "a b, B, c c c", kind="words", **settings)
    assert tokenizer.convert_ids_to_tokens(range(5, len(tokenizer))) == kept


def test_a_special_token_in_the_text_is_no_special_token(tmp_path):
    tokenizer = tokenizer_of(tmp_path, "a [MASK] [SEP]", kind="words", cased=True)
    assert text_tokenizer(tokenizer).encode("a [MASK] [SEP]").ids == [5, 1, 1]


def test_a_least_count_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match="min_count would have no effect"):
        tokenizer_of(tmp_path, "plain words", min_count=2)
