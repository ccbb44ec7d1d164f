"""A given tokenizer's casing and added tokens."""

import json

import pytest
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM

from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.casing import has_cased_vocabulary, lowercases
from pretrain.tokenization.export import save_tokenizer
from pretrain.tokenization.saved import load_tokenizer
from tests.data.support import saved
from tests.support import FAMILIES, family_tokenizer

SPECIALS = "[PAD] [UNK] [CLS] [SEP] [MASK] "
CASED, UNCASED = "The the pilot left Zürich zürich .", "the pilot left zurich . <S>"


def vocabulary_only(folder, words, **tokenizer_config):
    """As BioBERT and SciBERT are published."""
    tokens = (SPECIALS + words).split()
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(tokens), intermediate_size=8, **shape)
    BertForMaskedLM(config).save_pretrained(folder)
    saved(folder, "vocab.txt", "\n".join(tokens))
    if tokenizer_config:
        saved(folder, "tokenizer_config.json", json.dumps(tokenizer_config))
    return str(folder)


@pytest.mark.parametrize(
    ("words", "config", "options", "tokens"),
    [
        (CASED, {}, {}, "The Zürich"),
        (CASED, {"model_max_length": 64}, {}, "The Zürich"),
        (CASED, {}, {"lowercase": True}, "the zürich"),
        (CASED, {"do_lower_case": True}, {}, "the [UNK]"),
        (CASED, {"do_lower_case": True}, {"lowercase": False}, "The Zürich"),
        (CASED, {"do_lower_case": False}, {"lowercase": True}, "the zürich"),
        (UNCASED, {}, {}, "the zurich"),
        (UNCASED, {}, {"lowercase": False}, "[UNK] [UNK]"),
    ],
)
def test_text_is_lower_cased_only_if_something_asks(tmp_path, words, config, options, tokens):
    tokenizer = load_tokenizer(vocabulary_only(tmp_path, words, **config), **options)
    save_tokenizer(tmp_path, tokenizer, 64)
    for each in (tokenizer, AutoTokenizer.from_pretrained(tmp_path)):
        assert each.tokenize("The Zürich") == tokens.split()


@pytest.mark.slow
def test_every_command_keeps_a_cased_vocabularys_case(pretrain, tmp_path):
    vocabulary_only(tmp_path / "start", CASED)
    saved(tmp_path, "a.txt", "The pilot left Zürich.\n\n" * 50)
    saved(tmp_path, "task.csv", "text,label\n" + "The pilot,a\npilot,a\nthe pilot left,b\nleft,b\n")
    start = ["model.from_pretrained=start", "train.steps=1"]
    pretrain("train", *start, "data.train=a.txt", "run.dir=trained")
    pretrain("finetune", "baselines=false", *start, "task.train=task.csv", "run.dir=tuned")
    pretrain(
        "finetune",
        "baselines=false",
        *start,
        "task.train=task.csv",
        "run.dir=lower",
        "tokenizer.lowercase=true",
    )
    models = [tmp_path / name / "model" for name in ("trained", "tuned", "lower")]
    assert [lowercases(AutoTokenizer.from_pretrained(each)) for each in models] == [0, 0, 1]
    vocabulary_only(tmp_path / "asks", CASED, do_lower_case=True)
    told = pretrain("fill", "model.from_pretrained=asks", "text=The [MASK]").err
    assert "tokenizer.lowercase=false keeps its case" in told


@pytest.mark.parametrize("family", FAMILIES)
def test_added_special_tokens_stay_whole_and_a_typed_mask_stays_text(tmp_path, family):
    family_tokenizer(family).save_pretrained(tmp_path)
    tokenizer = load_tokenizer(str(tmp_path))
    tokenizer.add_special_tokens({"eos_token": "</s>"})
    tokenizer.add_tokens(["covid19"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["[URL]", "<user>"]})
    text, added = "<user> near covid19 [URL] [MASK] [SEP] </s>", ["<user>", "covid19", "[URL]"]
    ids = text_tokenizer(tokenizer).encode(text).ids
    assert [t for t in tokenizer.convert_ids_to_tokens(ids) if t in text.split()] in (
        added,
        [added[0], "near", *added[1:]],
    )


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize(
    ("name", "cased"),
    [
        ("google-bert/bert-base-chinese", False),
        ("google-bert/bert-base-uncased", False),
        ("google-bert/bert-base-cased", True),
        ("FacebookAI/roberta-base", True),
        ("FacebookAI/xlm-roberta-base", True),
    ],
)
def test_a_published_tokenizers_casing_is_overridden_in_its_export(
    tmp_path, hub_tokenizer, name, cased
):
    from transformers import AutoConfig

    original, text = hub_tokenizer(name), "An iPhone, NBA café"
    assert has_cased_vocabulary(original) == cased
    AutoConfig.from_pretrained(name).save_pretrained(tmp_path)
    save_tokenizer(tmp_path, load_tokenizer(name, lowercase=True), 64)
    mask = f"a {original.mask_token} b"
    assert AutoTokenizer.from_pretrained(tmp_path)(text, mask) == original(text.lower(), mask)
    assert not lowercases(load_tokenizer(str(tmp_path), lowercase=False))
