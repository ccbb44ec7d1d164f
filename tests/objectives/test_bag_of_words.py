import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

from pretrain.objectives.auxiliary.bag_of_words import BagOfWordsLoss
from pretrain.objectives.base import OBJECTIVES, objective_named
from pretrain.objectives.model import MaskedLM
from tests.data.support import corpus_of
from tests.model.support import TOKENIZER, rows_of, stock_model
from tests.objectives.support import rows_for
from tests.support import series, summary
from tests.tasks.support import task_folder

ADDED = "objective.auxiliary.bag_of_words=1"
CLS = 2


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_cls_that_sees_its_text_has_its_own_documents_original_tokens(tmp_path, objective):
    rows = rows_for(objective, tmp_path, [[3, 2], [2, 3, 2], [4, 3]] * 4, 16, 40)
    (positions,), arrays, _ = BagOfWordsLoss.targets(rows)
    expected = rows["original_ids"] == CLS
    expected[:, 16:] = False  # MASS's decoding side can hold a copy
    if objective == "unilm":
        expected &= rows["token_type_ids"] != 2  # left to right
        assert not expected[:, 0].all()
    assert positions.tolist() == np.flatnonzero(expected).tolist()
    for number, (row, column) in enumerate(np.argwhere(expected)):
        own = rows["document_ids"][row] == rows["document_ids"][row, column]
        bag = arrays["labels"][arrays["documents"] == number]
        assert bag.tolist() == sorted(set(rows["original_ids"][row, own]))


def test_the_loss_is_a_weighted_cross_entropy_of_each_document_read_alone(tmp_path):
    corpus = corpus_of(tmp_path, "w1 " * 40_000 + "w2 w3 " * 50, TOKENIZER)
    model = MaskedLM(stock_model(), objective_named("mlm", {"bag_of_words": 1})).eval()
    head, hf_model = model.heads["bag_of_words"], model.hf_model
    head.start_from_corpus(corpus)
    rows = rows_of([[9, 12], [30]])
    rows["original_ids"][:, 1:4] = [6, 6, 7]  # w1 twice, and w2
    weights = np.minimum(1, (1e-4 / np.exp(corpus.log_prior)) ** 0.5)
    assert weights[6] < 0.02 < weights[7] < 0.5 < weights[8 + 1]
    expected, count = 0, 0
    for row, document in [(0, 0), (0, 1), (1, 0)]:
        own = rows["document_ids"][row] == document
        pooled = hf_model.bert(torch.from_numpy(rows["input_ids"][None, row, own])).pooler_output[0]
        logits = hf_model.get_input_embeddings().weight @ head.projection(pooled) + head.bias
        bag = np.unique(rows["original_ids"][row, own])
        words = bag[bag > 4]
        shares = torch.from_numpy(weights[words] / weights[words].sum())
        expected -= len(bag) * (shares * logits.log_softmax(0)[words]).sum().item()
        count += len(bag)
    batch = model.objective.collate(rows)
    assert model(batch)["bag_of_words_loss"].item() == pytest.approx(expected, rel=1e-5)
    assert model.objective.counts(batch)["bag_of_words_targets"] == count


@pytest.mark.slow
def test_it_leaves_the_masked_lm_loss_alone_and_is_logged_under_its_own_name(
    pretrain, small, tmp_path
):
    frozen = ["train", *small, "train.learning_rate=0"]
    shown = pretrain(*frozen, ADDED, "run.dir=with").out
    pretrain(*frozen, ADDED.replace("=1", "=0"), "run.dir=without")
    for name in ("train/loss", "eval/loss"):
        expected = series(tmp_path / "without", name)
        assert series(tmp_path / "with", name) == pytest.approx(expected, abs=1e-5)
    assert series(tmp_path / "with", "train/bag_of_words_loss")
    assert not series(tmp_path / "without", "train/bag_of_words_loss")
    assert f"Bag of words   loss {summary(tmp_path / 'with')['bag_of_words_loss']:.3f}" in shown


def pooler(folder):
    return load_file(folder / "model/model.safetensors")["bert.pooler.dense.weight"]


@pytest.mark.slow
def test_the_trained_pooler_reaches_classifiers_and_survives_further_training(
    pretrain, small, tmp_path
):
    pretrain("train", *small, ADDED, "run.dir=run")
    pretrain("train", *small, ADDED, "train.learning_rate=0", "run.dir=frozen")
    trained = pooler(tmp_path / "run")
    assert not torch.equal(trained, pooler(tmp_path / "frozen"))
    plain = AutoModelForSequenceClassification.from_pretrained("run/model")
    assert torch.equal(plain.bert.pooler.dense.weight, trained)

    task_folder(tmp_path / "task")
    tuning = ["task.train=task/train.jsonl", "train.steps=1", "train.learning_rate=0"]
    pretrain("finetune", "model.from_pretrained=run", *tuning, "run.dir=tuned")
    further = ["train", *small, "model.from_pretrained=run", "recipe=classic"]
    pretrain(*further, "run.dir=further", "train.stop_after=2")
    pretrain(*further, "run.dir=further")
    for name in ("tuned", "further"):
        assert torch.equal(pooler(tmp_path / name), trained)
    pretrain(*further, ADDED, "run.dir=again")
    assert 0 < (pooler(tmp_path / "again") - trained).abs().max() < 1e-3
