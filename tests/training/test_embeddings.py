import random

import pytest
import torch

from pretrain.config.train import ModelSettings
from pretrain.training import embeddings
from tests.data.support import corpus_of
from tests.model.support import TOKENIZER, stock_model
from tests.support import CHINESE

TOPICS = [range(0, 40), range(40, 80), range(80, 120)]
FIRST_WORD, RESERVED = 5, 8


def topical_text(count=300):
    chance = random.Random(0)
    documents = (chance.choices(chance.choice(TOPICS), k=12) for _ in range(count))
    return "\n\n".join(" ".join(f"w{word}" for word in each) for each in documents)


def started(corpus, **settings):
    hf_model = stock_model()
    embeddings.initialise_embeddings(
        hf_model, ModelSettings(layers=2, width=32, heads=2, **settings), corpus
    )
    return hf_model


def cosines(hf_model, count=120):
    words = hf_model.get_input_embeddings().weight[FIRST_WORD : FIRST_WORD + count].detach()
    return torch.cosine_similarity(words[:, None], words[None], dim=-1)


@pytest.mark.parametrize("most", [100, 1000])
def test_words_of_one_topic_start_close_together(tmp_path, monkeypatch, most):
    monkeypatch.setattr(embeddings, "MOST_DOCUMENTS", most)
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    hf_model = started(corpus_of(tmp_path, topical_text(), TOKENIZER), initialisation="lsa")
    topics = torch.arange(120) // 40
    same = topics[:, None] == topics
    assert cosines(hf_model)[same].mean() > 0.1 > 0 > cosines(hf_model)[~same].mean()
    words = hf_model.get_input_embeddings().weight
    assert not words[:, :RESERVED].any()
    assert words[1:].norm(dim=1).mean().item() == pytest.approx(1.5, abs=0.1)  # unseen ones too


@pytest.mark.parametrize("text", ["w1", "w1 w2 w3", "w1 w2\n\nw1 w2", "w1\n\nw2"])
def test_a_text_with_next_to_no_statistics_still_gives_distinct_finite_embeddings(tmp_path, text):
    hf_model = started(corpus_of(tmp_path, text, TOKENIZER), initialisation="lsa")
    assert all(parameter.isfinite().all() for parameter in hf_model.parameters())
    assert len(hf_model.get_input_embeddings().weight.unique(dim=0)) == len(TOKENIZER)


@pytest.fixture
def source(tmp_path):
    """A wider model, in which only w0 and w1 are alike."""
    model = stock_model(width=64, initialisation="stock")
    words = model.get_input_embeddings().weight.data
    words[FIRST_WORD + 1] = words[FIRST_WORD]
    for part in (model, TOKENIZER):
        part.save_pretrained(tmp_path / "source")
    return str(tmp_path / "source")


def test_borrowed_embeddings_keep_which_words_are_alike(tmp_path, source):
    alike = cosines(started(corpus_of(tmp_path, topical_text(), TOKENIZER), embeddings_from=source))
    assert alike[0, 1] > 0.95 and alike[2:, 2:].fill_diagonal_(0).max() < 0.8


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (["model.width=128"], "are 64 wide, and model.width is 128"),
        ([f"data.train={CHINESE}"], "does not know 100% of the tokens"),
        (["model.embeddings_from=./nowhere"], "no such folder"),
        (["model.from_pretrained=source"], "Set only one of them"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(pretrain, small, tmp_path, source, asked, message):
    asked = ["train", *small, "model.embeddings_from=source", *asked, "run.dir=run"]
    assert message in pretrain(*asked, fails=True).err
    assert not (tmp_path / "run").exists()
