"""Whole texts, probabilities, thresholds, folds and the report."""

import csv
import json
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support import PLACES, summary, weights
from tests.tasks.support import examples, records_in, task_folder, write_jsonl

TUNED = ["finetune", "model.from_pretrained=run", "baselines=false", "train.learning_rate=5e-3"]
TASK = ["task.train=task/train.jsonl", "task.validation=task/dev.jsonl"]
pytestmark = [pytest.mark.usefixtures("trained"), pytest.mark.slow]


@pytest.fixture
def predict(pretrain, tmp_path):
    def predicted(model, *more, source="task/dev.jsonl"):
        pretrain(
            "predict", f"model.from_pretrained={model}", f"input={source}", "output=o.jsonl", *more
        )
        return records_in(tmp_path / "o.jsonl")

    return predicted


def noisy_task(folder):
    for name, seed in (("train", 0), ("dev", 1)):
        chance = random.Random(seed)
        flipped = (
            {"text": e["text"], "label": int((e["label"] == "near") ^ (chance.random() < 0.2))}
            for e in examples("sentences", 80, seed)
        )
        write_jsonl(folder / f"{name}.jsonl", flipped)


def test_a_label_that_lies_beyond_the_first_row_is_learnt(pretrain, predict, tmp_path):
    for name, seed in (("train", 0), ("dev", 1)):
        opening = "The baker kneads dough. " * 8
        long = ({**e, "text": opening + e["text"]} for e in examples("sentences", 60, seed))
        write_jsonl(tmp_path / f"task/{name}.jsonl", long)
    assert (
        "100.0% of the examples are read in windows"
        in pretrain(*TUNED, *TASK, "train.steps=100", "run.dir=out").out
    )
    found = predict("out", "probabilities=true")
    assert (
        all(r["prediction"] == r["label"] for r in found)
        and summary(tmp_path / "out")["cut_share"] == 0
    )
    assert len({r["prediction"] for r in predict("out", "task.max_windows=1")}) == 1

    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "out/model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out/model")
    first, *ids, last = tokenizer(found[0]["text"], verbose=False).input_ids
    windows = [torch.tensor([[first, *part, last]]) for part in np.array_split(ids, 2)]
    expected = torch.cat([model(each).logits for each in windows]).mean(dim=0).softmax(dim=0)
    assert list(found[0]["probabilities"].values()) == pytest.approx(expected.tolist(), abs=1e-5)

    config = json.loads((path := tmp_path / "out/model/config.json").read_text())
    del config["max_windows"]  # as in a classifier from elsewhere
    path.write_text(json.dumps(config))
    assert len({r["prediction"] for r in predict("out")}) == 1


def test_probabilities_give_the_summarys_auc_and_a_threshold_cuts_them(pretrain, predict, tmp_path):
    noisy_task(tmp_path / "task")
    assert "AUC is " in pretrain(*TUNED, *TASK, "task.metric=auc", "run.dir=out").out
    found, scores = predict("out", "probabilities=true"), summary(tmp_path / "out")
    chances = [r["probabilities"]["1"] for r in found]
    assert scores["auc"] == pytest.approx(
        roc_auc_score([r["label"] for r in found], chances), abs=2e-3
    )
    assert (
        scores["interval"][0] < scores["auc"] < scores["interval"][1]
        and scores["majority_auc"] == 0.5
    )
    written = records_in(tmp_path / "out/validation.jsonl")
    assert [(r["label"], r["prediction"]) for r in written] == [
        (r["label"], r["prediction"]) for r in found
    ]

    cut = sorted(chances)[10] + 1e-4
    assert [r["prediction"] for r in predict("out", f"threshold={cut}")] == [
        int(c >= cut) for c in chances
    ]
    assert {r["prediction"] for r in predict("out", "threshold=0", "task.positive_label=0")} == {0}
    for _ in range(2):  # the second replaces the first
        pretrain(
            "predict",
            "model.from_pretrained=out",
            "input=task/dev.jsonl",
            "output=o.csv",
            "probabilities=true",
        )
    with (tmp_path / "o.csv").open() as file:
        assert [float(row["probabilities.1"]) for row in csv.DictReader(file)] == pytest.approx(
            chances
        )


def test_folds_predict_each_example_unseen_and_predict_averages_them(pretrain, predict, tmp_path):
    noisy_task(tmp_path / "task")
    asked = [*TUNED, TASK[0], "task.folds=3", "train.steps=12", "baselines=true"]
    pretrain(*asked, "run.dir=out")
    scores, written = summary(tmp_path / "out"), records_in(tmp_path / "out/validation.jsonl")
    assert [r["text"] for r in written] == [
        r["text"] for r in records_in(tmp_path / "task/train.jsonl")
    ]
    assert scores["accuracy"] == pytest.approx(
        np.mean([r["label"] == r["prediction"] for r in written])
    )
    assert len(scores["folds"]) == 3 and 0.5 < scores["tf_idf_accuracy"] < 0.9

    def chances(model):
        found = predict(model, "probabilities=true", source="task/train.jsonl")
        return np.array([r["probabilities"]["1"] for r in found])

    of_folds = np.stack([chances(f"out/model/fold-{number}") for number in (1, 2, 3)])
    assert chances("out") == pytest.approx(of_folds.mean(axis=0), abs=1e-5)
    distances = abs(of_folds - [r["probabilities"]["1"] for r in written])
    assert distances.min(axis=0).max() < 1e-5 and set(distances.argmin(axis=0)) == {0, 1, 2}

    pretrain(*asked, "run.dir=parts", "train.stop_after=5")
    assert "different run" in pretrain(*asked, "run.dir=parts", "seed=1", fails=True).err
    assert "Resuming from step 5" in pretrain("finetune", "run.dir=parts").err
    assert summary(tmp_path / "parts") == scores and not (tmp_path / "parts/checkpoints").exists()


def test_an_imbalanced_task_does_not_end_in_one_class(pretrain, tmp_path):
    chance = random.Random(0)  # the rare class is found in some places, and never the likeliest
    records = [
        {
            "text": e["text"],
            "label": "rare"
            if chance.random() < 0.35 * e["text"].endswith(tuple(PLACES[:3]))
            else "common",
        }
        for e in examples("sentences", 600)
    ]
    write_jsonl(tmp_path / "a.jsonl", records)
    asked = ["task.train=a.jsonl", "task.validation=a.jsonl", "train.steps=150"]
    for rule in ("fitted", "short"):
        shown = pretrain(*TUNED, *asked, f"train.rule={rule}", f"run.dir={rule}").out
    assert summary(tmp_path / "fitted")["per_class"]["rare"]["recall"] > 0.5
    assert shown.index("no better than always predicting the majority") < shown.index("Fine-tuned")


def test_the_report_keeps_text_as_text_and_the_users_files_stay(pretrain, tmp_path):
    hostile = [
        {"text": f"<script>alert({n})</script> near", "label": f"<b>{n % 2}</b>"} for n in range(20)
    ]
    write_jsonl(tmp_path / "out/validation.jsonl", hostile)
    mine = (tmp_path / "out/validation.jsonl").read_bytes()
    asked = [
        *TUNED,
        "task.train=out/validation.jsonl",
        "train.steps=2",
        "train.learning_rate=0",
        "run.dir=out",
    ]
    pretrain(*asked)
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert (
        all(part in page for part in ("Thresholds", "Confusion matrix", "<polyline"))
        and "TF-IDF" not in page
    )
    before = weights(tmp_path / "out")
    pretrain(*asked, "baselines=true")
    assert (
        "TF-IDF" in (tmp_path / "out/report.html").read_text()
        and weights(tmp_path / "out") == before
    )
    assert (tmp_path / "out/validation.jsonl").read_bytes() == mine
    assert len(records_in(tmp_path / "out/validation.new.jsonl")) == 2


@pytest.mark.parametrize(
    ("kind", "asked", "message"),
    [
        ("sentences", "task.folds=50", "the class 'near' has only"),
        ("sentences", "task.metric=bleu", "'accuracy', 'f1', 'auc'"),
        ("sentences", "task.positive_label=yes", "the labels are 'far', 'near'"),
        ("sentences", "task.teacher=run", "needs a corpus"),
        ("sentences", "data.encoding=gbk", "would have no effect"),
        ("entities", "task.max_windows=2", "would have no effect"),
        ("entities", "task.positive_label=O", "this task tags words"),
    ],
)
def test_a_mistake_is_refused_before_the_first_step(pretrain, tmp_path, kind, asked, message):
    task_folder(tmp_path / "task", kind)
    assert message in pretrain(*TUNED, *TASK, asked, "run.dir=out", fails=True).err
    assert not (tmp_path / "out").exists()
