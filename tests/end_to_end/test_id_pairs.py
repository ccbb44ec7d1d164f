"""Pairs of id-coded texts, from the raw files to probabilities."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pretrain.objectives.auxiliary.bag_of_words import BagOfWordsLoss
from pretrain.objectives.auxiliary.shared_tokens import SharedTokensLoss
from tests.data.support import saved
from tests.data.test_text_pairs import LABELLED, corpus_in, rows_of
from tests.support import on_ranks, series, summary, weights

COLUMNS = "columns=[text,text_pair,label]"
TRAIN = ["train", f"data.{COLUMNS}", "data.max_length=32", "model.width=64", "train.eval_rows=64"]
TUNE = ["finetune", "task.train=train.tsv", "task.validation=dev.tsv", f"task.{COLUMNS}"]
TUNE += ["task.metric=auc", "baselines=false", "train.steps=80", "train.learning_rate=1e-3"]


def coded(count, seed, are_related=True):
    """A pair has the label 1 if its second text has most of the ids of its first."""
    rng = random.Random(seed)
    for number in range(count):
        first, label = rng.choices(range(1000, 1200), k=6), number % 2 * are_related
        second = rng.sample(first, 5 * label) + rng.choices(range(1000, 1200), k=6 - 5 * label)
        yield " ".join(map(str, first)), " ".join(map(str, second)), str(label)


def written(folder, name, rows):
    return saved(folder, name, "".join("\t".join(row) + "\n" for row in rows))


@pytest.fixture
def files(tmp_path):
    written(tmp_path, "train.tsv", coded(600, 0))
    written(tmp_path, "dev.tsv", coded(100, 1))
    written(tmp_path, "test.tsv", (row[:2] for row in coded(300, 2)))


@pytest.mark.slow
@pytest.mark.usefixtures("files")
def test_three_commands_give_the_probabilities_of_plain_transformers(pretrain, tmp_path):
    shown = pretrain(*TRAIN, "data.train=[train.tsv,test.tsv]", "train.steps=30", "run.dir=run").out
    for told in ("205 tokens", "all numbers", "are pairs", "Unused fields  'label'"):
        assert told in shown
    assert summary(tmp_path / "run")["shared_tokens_accuracy"] > 0.9
    pretrain(*TUNE, "model.from_pretrained=run", "run.dir=task")
    assert summary(tmp_path / "task")["auc"] > 0.95
    asked = ["model.from_pretrained=task", "input=test.tsv", f"task.{COLUMNS}", "output=out.jsonl"]
    pretrain("predict", *asked, "probabilities=true")

    records = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    texts = [[record[field] for record in records] for field in LABELLED[:2]]
    batch = AutoTokenizer.from_pretrained("task/model")(*texts, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForSequenceClassification.from_pretrained("task/model")(**batch).logits
    ours = [record["probabilities"]["1"] for record in records]
    assert len(ours) == 300 and ours == pytest.approx(logits.softmax(1)[:, 1].tolist(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("files")
def test_a_model_of_single_texts_learns_to_compare_in_its_fine_tune(pretrain, tmp_path):
    pretrain(*TRAIN, "data.train=train.tsv", "data.pair_field=null", "train.steps=5", "run.dir=run")
    tune = [*TUNE, "model.from_pretrained=run"]
    pretrain(*tune, "run.dir=with")
    pretrain(*tune, "run.dir=without", "train.shared_tokens=0")
    assert summary(tmp_path / "with")["auc"] > 0.95 > 0.7 > summary(tmp_path / "without")["auc"]

    pretrain(*tune, "run.dir=parts", "train.stop_after=3")
    shutil.copytree(tmp_path / "parts", tmp_path / "two")
    pretrain(*tune, "run.dir=parts")
    assert weights(tmp_path / "parts") == weights(tmp_path / "with")
    on_ranks(2, *tune, "run.dir=two", "train.stop_after=20", cwd=tmp_path)
    one, two = (series(tmp_path / name, "train/loss")[20] for name in ("with", "two"))
    assert two == pytest.approx(one, abs=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("files")
def test_a_run_on_pairs_resumes_exactly_and_agrees_on_two_ranks(pretrain, tmp_path):
    asked = [*TRAIN, "data.train=train.tsv", "train.steps=6", "train.log_every=1"]
    pretrain(*asked, "run.dir=whole")
    pretrain(*asked, "run.dir=parts", "train.stop_after=2")
    pretrain("train", "run.dir=parts")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    on_ranks(2, *asked, "run.dir=two", cwd=tmp_path)
    for name in ("train/loss", "train/shared_tokens_loss"):
        assert series(tmp_path / "two", name) == pytest.approx(
            series(tmp_path / "whole", name), abs=1e-4
        )
    pretrain("evaluate", "model.from_pretrained=whole", "train.eval_rows=64", "run.dir=scored")
    losses = (summary(tmp_path / name)["eval_loss"] for name in ("whole", "scored"))
    assert next(losses) == pytest.approx(next(losses), abs=1e-4)


@pytest.mark.slow
def test_independent_ids_cannot_be_predicted(pretrain, tmp_path):
    written(tmp_path, "noise.tsv", coded(3000, 0, are_related=False))
    pretrain(
        *TRAIN, "data.train=noise.tsv", "train.steps=120", "train.eval_rows=null", "run.dir=run"
    )
    found = summary(tmp_path / "run")
    assert found["eval_loss"] > found["unigram_loss"] - 0.01


def test_the_losses_labels_follow_what_shows_and_what_differs(tmp_path):
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.randrange(12)}" for _ in range(5)) for _ in range(200))
    path = written(tmp_path, "a.tsv", zip(texts, texts, strict=True))
    rows = rows_of(corpus_in(path, columns=LABELLED, max_length=32), "dynamic")
    shown, originals = (
        rows[name][:, :26].reshape(-1, 13) for name in ("input_ids", "original_ids")
    )
    first, second = slice(1, 6), slice(7, 12)
    assert (shown == 4).any()
    expected = [
        token in pair[other]
        for pair in shown
        for own, other in ((first, second), (second, first))
        for token in pair[own]
        if token != 4
    ]
    assert SharedTokensLoss.targets(rows).arrays["labels"].tolist() == expected
    bags = BagOfWordsLoss.targets(rows).arrays
    for number, pair in enumerate(originals):
        found = np.setdiff1d(bags["labels"][bags["documents"] == number], [2, 3])
        assert found.tolist() == np.setxor1d(pair[first], pair[second]).tolist()


def test_the_loss_is_refused_where_it_would_do_nothing(pretrain, small):
    assert "has no pairs" in pretrain("train", *small, "objective.shared_tokens=1", fails=True).err
