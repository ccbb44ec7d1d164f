"""The defaults for a trained model, and what a run may change about it."""

import pytest
import torch
from check_families import small_model
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer

from pretrain.config.data import DataSettings
from pretrain.corpus.text import Text
from pretrain.model.own_forward import has_final_states
from pretrain.objectives.model import MaskedLM
from pretrain.tasks.heads import with_head
from pretrain.tasks.kinds.sentences import Sentences
from pretrain.tasks.model import TaskModel
from pretrain.tokenization.domain_words import domain_words
from pretrain.training.averaging import StartingWeights
from pretrain.training.continuing import _WITH_FINAL_STATES
from tests.data.support import saved
from tests.model.test_families import random_model
from tests.support import family_tokenizer, resolved, story, summary, weights

FURTHER = ["train", "model.from_pretrained=start", "data.train=a.txt", "data.max_length=32"]
FURTHER += ["train.steps=2", "train.batch_size=4"]


@pytest.fixture
def start(tmp_path):
    def made(kind="bert", has_head=True):
        model, tokenizer = random_model(kind)
        tokenizer.save_pretrained(tmp_path / "start")
        (model if has_head else model.base_model).save_pretrained(tmp_path / "start")
        saved(tmp_path, "a.txt", story(40))
        return model, tokenizer

    return made


def as_sentence_transformer(folder):
    saved(folder, "modules.json", '[{"idx": 0, "path": "", "type": "any"}]')


@pytest.mark.parametrize(
    ("family", "width", "is_embedder", "typed", "expected"),
    [
        ("bert", 128, False, [], ("transfer", 2e-3)),
        ("bert", 128, False, ["train.start_share=0"], ("transfer", 1e-3)),
        ("bert", 128, False, ["tokenizer.new_words=5"], ("transfer", 1e-3)),
        ("distilbert", 768, False, [], ("adapt", 7e-5)),
        ("deberta-v2", 1024, False, [], ("adapt", 4e-5)),
        ("albert", 768, False, [], ("classic", 5e-5)),
        ("electra", 256, False, [], ("classic", 5e-5)),
        ("mpnet", 384, True, [], ("embedding", 2e-4)),
        ("bert", 384, True, ["tokenizer.replace=true"], ("adapt", 2e-4)),
        ("bert", 128, False, ["recipe=classic"], ("classic", 5e-5)),
        ("bert", 128, False, ["train.learning_rate=0.5"], ("transfer", 0.5)),
    ],
)
def test_the_recipe_and_the_rate_follow_the_model(
    tmp_path, family, width, is_embedder, typed, expected
):
    AutoConfig.for_model(family, hidden_size=width, num_attention_heads=2).save_pretrained(tmp_path)
    if is_embedder:
        as_sentence_transformer(tmp_path)
    settings = resolved("train", f"model.from_pretrained={tmp_path}", *typed)[1].settings
    assert (settings.recipe.name, settings.train.learning_rate) == expected


@pytest.mark.slow
def test_the_families_that_get_the_default_recipe_can_take_it():
    assert [each for each in _WITH_FINAL_STATES if not has_final_states(small_model(each))] == []


@pytest.mark.slow
def test_a_new_head_learns_quickly_while_the_layers_move_slowly(pretrain, start, tmp_path):
    start(has_head=False)
    asked = [*FURTHER, "recipe=adapt"]
    pretrain(*asked, "train.learning_rate=0", "run.dir=before")
    assert "untrained head" in pretrain(*asked, "train.learning_rate=1e-5", "run.dir=after").out
    before, after = (
        load_file(tmp_path / n / "model/model.safetensors") for n in ("before", "after")
    )
    moved = {name: (after[name] - before[name]).abs().max() for name in before}
    assert 0 < max(each for name, each in moved.items() if "encoder" in name) < 3e-5
    assert moved["cls.predictions.transform.dense.weight"] > 5e-4
    found = summary(tmp_path / "before")
    assert found["eval_loss"] < found["unigram_loss"] + 1.2  # as it starts from the frequencies


@pytest.mark.slow
def test_an_embedding_model_keeps_its_embeddings_while_it_learns(pretrain, start, tmp_path):
    old, tokenizer = start(has_head=False)
    as_sentence_transformer(tmp_path / "start")
    asked = [*FURTHER, "train.steps=60", "train.learning_rate=1e-3"]
    assert "set recipe=adapt" in pretrain(*asked, "tokenizer.new_words=5", fails=True).err
    assert "harms" not in pretrain(*asked, "run.dir=held").err
    assert "harms its sentence" in pretrain(*asked, "recipe=classic", "run.dir=free").err
    batch = tokenizer("The miner counts lambs near the tower.", return_tensors="pt")
    before = old.base_model(**batch)[0].mean(dim=1)
    held, free = (
        (AutoModel.from_pretrained(f"{name}/model")(**batch)[0].mean(dim=1) - before).norm()
        for name in ("held", "free")
    )
    assert held < free / 5
    assert summary(tmp_path / "held")["eval_loss"] < summary(tmp_path / "held")["initial_eval_loss"]
    pretrain(*asked, "run.dir=parts", "train.stop_after=55")
    pretrain("train", "run.dir=parts")
    assert weights(tmp_path / "parts") == weights(tmp_path / "held")


@pytest.mark.parametrize(
    ("kind", "layer"), [("roberta", "classifier.dense"), ("distilbert", "pre_classifier")]
)
@pytest.mark.slow
def test_the_trained_pooler_reaches_another_familys_classifier(pretrain, start, kind, layer):
    start(kind)
    pretrain(*FURTHER, "run.dir=run")
    config, task = AutoConfig.from_pretrained("run/model"), Sentences.for_head(["a", "b"], None)
    trained = load_file("run/model/heads.safetensors")["bag_of_words.own_pooler.weight"]
    assert with_head("run", config, task)[0].get_submodule(layer).weight.equal(trained)


@pytest.mark.slow
def test_a_pooler_that_modernberts_classifier_cannot_read_does_not_count(pretrain, start):
    start("modernbert")
    pretrain(*FURTHER, "run.dir=run")
    assert not TaskModel("run", Sentences.for_head(["a", "b"], None), 0.1).has_trained_pooler


@pytest.mark.slow
def test_a_general_text_is_scored_before_and_after_whatever_the_stops(pretrain, start, tmp_path):
    start()
    saved(tmp_path, "general.txt", "Quick foxes jump over lazy dogs.\n" * 40)
    asked = [*FURTHER, "data.general=general.txt"]
    assert "General text" in pretrain(*asked, "run.dir=whole").out
    pretrain(*FURTHER, "run.dir=parts", "train.stop_after=1")
    pretrain(*asked, "run.dir=parts")
    for key, model in (("initial_general_loss", "start"), ("general_loss", "whole")):
        scored = [f"model.from_pretrained={model}", "data.validation=general.txt"]
        pretrain("evaluate", *scored, "data.max_length=32", f"run.dir={key}")
        expected = pytest.approx(summary(tmp_path / key)["eval_loss"], abs=1e-4)
        assert summary(tmp_path / "whole")[key] == summary(tmp_path / "parts")[key] == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert"])
def test_longer_rows_leave_a_short_texts_outputs_as_they_were(pretrain, start, kind):
    old, tokenizer = start(kind)
    pretrain(*FURTHER, "data.max_length=150", "train.learning_rate=0", "run.dir=run")
    model, new = (
        each.from_pretrained("run/model") for each in (AutoModelForMaskedLM, AutoTokenizer)
    )
    short = torch.tensor([tokenizer("The miner digs coal near the tower.").input_ids])
    assert_close(model(short).logits, old(short).logits)
    long = torch.tensor([new(story(40), truncation=True).input_ids])
    assert model(long).logits.shape[1] == 150


def test_the_words_that_save_most_tokens_are_chosen(tmp_path):
    lines = "The near Valley, a valley; ox ox ox. 语言模型 rare-once\n" * 3 + "valley ox 语言\n" * 2
    text = Text.find("data.train", str(saved(tmp_path, "a.txt", lines)), DataSettings())
    assert domain_words(text, family_tokenizer("wordpiece"), 9) == ["valley", "ox", "语言"]


@pytest.mark.slow
def test_a_number_of_new_words_gives_a_list_that_repeats_the_run(pretrain, start, tmp_path):
    _, tokenizer = start()
    pretrain(*FURTHER, "tokenizer.new_words=5", "run.dir=mined")
    words = (tmp_path / "mined/new_words.txt").read_text().split()
    extended = AutoTokenizer.from_pretrained("mined/model")
    assert len(extended) == len(tokenizer) + 5
    assert [extended.tokenize(word) for word in words] == [[word] for word in words]
    pretrain(*FURTHER, "tokenizer.new_words=mined/new_words.txt", "run.dir=listed")
    assert weights(tmp_path / "listed") == weights(tmp_path / "mined")


def test_a_text_that_the_model_cannot_read_is_refused_with_the_fix(pretrain, start, tmp_path):
    start()
    saved(tmp_path, "a.txt", "Мама мыла раму.\n" * 50)
    assert "tokenizer.replace=true" in pretrain(*FURTHER, fails=True).err


@pytest.mark.slow
def test_a_published_model_is_exported_as_its_average_with_the_start(pretrain, start, tmp_path):
    start()
    pretrain(*FURTHER, "train.steps=8", "run.dir=a")
    told = summary(tmp_path / "a")
    first, last, exported = (
        load_file(tmp_path / name / "model.safetensors")
        for name in ("start", "a/checkpoints/step-8", "a/model")
    )
    assert told["start_share"] == 0.5 and told["eval_loss"] != told["last_step_loss"]
    for name, weight in exported.items():
        assert_close(weight, (first[name] + last[name]) / 2 if name in first else last[name])
    assert not resolved("train", "model.from_pretrained=a")[1].settings.train.start_share


def test_an_average_that_is_worse_than_its_ends_is_undone():
    model = MaskedLM(small_model("bert"))
    start, weight = StartingWeights(model, 0.5), model.hf_model.get_input_embeddings().weight
    trained = weight.data.add_(1).clone()
    assert start.mix_in(lambda: {"loss": 4.1}, before=5, after=3) is None
    assert torch.equal(weight, trained)
    assert start.mix_in(lambda: {"loss": 3.9}, before=5, after=3) == {"loss": 3.9}
    assert_close(weight.data, trained - 0.5)
