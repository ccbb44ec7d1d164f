import numpy as np
import pytest

from pretrain.boundaries.segmentation import Segmenter
from pretrain.masking.documents import JOINED
from pretrain.readers.word_lists import DictionaryEntry
from pretrain.tokenization.decoder import TokenDecoder
from tests.boundaries.support import encode, spelling_of, units
from tests.support import CHINESE, FAMILIES, family_tokenizer, story

WORDS = [
    "The| baker|,| kneading|\nunbelievable| café| dough|.",
    "挥剑|的|瞬间|心|却|在|哭泣",
    "使用|语言|模型",
    "训练|BERT|用|了|3|个|小时|，|买|了|T恤|和|t恤| and| more",
]
HUB = [
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]


@pytest.mark.parametrize("marked", WORDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_words_are_the_same_under_every_kind_of_tokenizer(family, marked):
    encoded, tags = encode(marked.replace("|", ""), tokenizer=family_tokenizer(family))
    assert units(encoded, tags) == [word.strip() for word in marked.split("|")]
    assert (tags & JOINED).any()


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize("name", HUB)
def test_published_tokenizers_cut_no_word(hub_tokenizer, name):
    tokenizer = hub_tokenizer(name)
    for marked in WORDS:
        words = [word.strip() for word in marked.split("|")]
        encoded, tags = encode(marked.replace("|", ""), tokenizer=tokenizer)
        ours = units(encoded, tags)
        # A token may span two words, which makes them one.
        assert set(np.cumsum([len(word) for word in ours])) <= set(
            np.cumsum([len(w) for w in words])
        )
        assert len(ours) >= len(words) - 3
        token_decoder = spelling_of(tokenizer)
        is_word = Segmenter(token_decoder)(token_decoder.encoded(encoded.ids, encoded.lengths))
        assert (is_word & JOINED == tags & JOINED).all()


def test_wordpiece_words_are_a_piece_and_the_hashed_pieces_after_it():
    tokenizer = family_tokenizer("wordpiece")
    encoded, tags = encode(
        "don't re-use 3.14% of a_b <x>", "a\x0bb \u00e9\u0301", tokenizer=tokenizer
    )
    hashed = [token.startswith("##") for token in tokenizer.convert_ids_to_tokens(encoded.ids)]
    assert (tags & JOINED != 0).tolist() == hashed


def test_no_word_runs_from_one_chunk_into_the_next():
    assert units(*encode("语言", "", "模", "型", "ab", "cd")) == ["语言", "模", "型", "ab", "cd"]


def test_a_dictionary_adds_words_for_its_own_segmenter_alone():
    dictionary = [DictionaryEntry("语言模型", None, None)]
    assert units(*encode("使用语言模型", dictionary=dictionary)) == ["使用", "语言模型"]
    assert units(*encode("使用语言模型")) == ["使用", "语言", "模型"]


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_alone_give_the_words_that_the_text_gives(family):
    tokenizer = family_tokenizer(family)
    texts = [story(3), *CHINESE.read_text(encoding="utf-8").split("\n\n")]
    encoded, tags = encode(*texts, tokenizer=tokenizer)
    token_decoder = TokenDecoder(tokenizer)
    is_word = Segmenter(token_decoder)(token_decoder.encoded(encoded.ids, encoded.lengths))
    assert np.flatnonzero((is_word ^ tags) & JOINED).tolist() == []


def test_ids_that_begin_or_end_inside_a_character_are_still_read():
    token_decoder = TokenDecoder(family_tokenizer("byte-level"))
    ids = np.array(token_decoder.backend_tokenizer.encode("龘 the 龘").ids[1:-1])
    tags = Segmenter(token_decoder)(token_decoder.encoded(ids, np.array([len(ids)])))
    assert (tags & JOINED == 0).sum() == 3
