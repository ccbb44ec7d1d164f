import pytest
import torch
from transformers import BertConfig, BertForTokenClassification

from pretrain.boundaries.tagger import Tagger
from pretrain.errors import UserError
from tests.boundaries.support import found
from tests.support import word_tokenizer


def saved_tagger(folder, labels):
    """A real model of 40 positions that gives each word the label listed for it."""
    tokenizer = word_tokenizer(labels)
    names = list(dict.fromkeys(labels.values()))
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=0,
        num_attention_heads=1,
        max_position_embeddings=40,
        id2label=dict(enumerate(names)),
    )
    model = BertForTokenClassification(config)
    with torch.no_grad():
        for word, label in labels.items():
            row = model.get_input_embeddings().weight[tokenizer.convert_tokens_to_ids(word)]
            row[names.index(label)] = 10
        model.classifier.weight.copy_(torch.eye(len(names), 16))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_bio_and_bioes_labels_and_word_pieces(tmp_path):
    labels = {"o": "O", "b": "B-X", "i": "I-X", "e": "E-X", "s": "S-X", "y": "I-Y", "##z": "O"}
    tagger = Tagger(saved_tagger(tmp_path, labels))
    text = "o b i b o i i y b e i s s bz i oz"
    assert found(tagger, text, "b", "", "i") == [
        "b i",
        "b",
        "i i",
        "y",
        "b e",
        "i",
        "s",
        "s",
        "bz i",
        "b",
        "i",
    ]


def test_text_longer_than_the_model_is_labelled_once_throughout(tmp_path):
    tagger = Tagger(saved_tagger(tmp_path, {"o": "O", "b": "B-X", "i": "I-X"}))
    assert found(tagger, "o o b i i o o " * 100, "b i") == ["b i i"] * 100 + ["b i"]


def test_a_model_that_marks_no_spans_is_refused(tmp_path):
    with pytest.raises(UserError, match="no label O"):
        Tagger(saved_tagger(tmp_path, {"a": "NOUN", "b": "VERB"}))


@pytest.mark.slow
@pytest.mark.download
def test_a_published_tagger(hub_tokenizer):
    hub_tokenizer("dslim/bert-base-NER")
    text = "Charles Dickens travelled from New York to the Bank of England."
    expected = ["Charles Dickens", "New York", "Bank of England"]
    assert found(Tagger("dslim/bert-base-NER"), text) == expected
