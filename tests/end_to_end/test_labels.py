"""Labels and fields mean in `predict` what they meant in the training file."""

import csv
import json

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.reading import read_task
from pretrain.tokenization.rows import text_rows
from tests.support import FAMILIES, PLACES, family_tokenizer, summary, word_tokenizer
from tests.tasks.support import examples, write_jsonl


def task_file(tmp_path, suffix, labels, name="train"):
    rows = [
        {"text": f"the baker {'near ' * n}", "label": labels[n % len(labels)]} for n in range(48)
    ]
    if suffix == "jsonl":
        return write_jsonl(tmp_path / f"{name}.jsonl", rows)
    with (path := tmp_path / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *(row.values() for row in rows)])
    return path


@pytest.fixture
def tuned(pretrain, trained):
    return lambda *more: pretrain(
        "finetune",
        "model.from_pretrained=run",
        "baselines=false",
        "train.steps=2",
        *more,
        "run.dir=tuned",
    )


@pytest.fixture
def predicted(pretrain, tmp_path):
    def predict(source, *more):
        pretrain(
            "predict", "model.from_pretrained=tuned", f"input={source}", "output=out.jsonl", *more
        )
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    return predict


@pytest.mark.parametrize(
    ("suffix", "labels", "expected"),
    [
        ("csv", ["好（快）", "差！"], None),
        ("csv", ["TRUE", "FALSE"], None),
        ("csv", ["007", "12"], None),
        ("csv", ["0", "1"], [0, 1]),
        ("jsonl", [0, 1], None),
        ("jsonl", ["0", "1"], None),
        ("jsonl", [True, False], None),
        ("jsonl", ["250", "250.0", "250.00"], None),
    ],
)
def test_a_prediction_is_spelt_as_its_label_was(
    tuned, predicted, tmp_path, suffix, labels, expected
):
    path = task_file(tmp_path, suffix, labels)
    tuned(f"task.train={path}")
    assert len(summary(tmp_path / "tuned")["labels"]) == len(labels)
    assert {repr(row["prediction"]) for row in predicted(path)} <= set(
        map(repr, expected or labels)
    )


def test_merged_spellings_are_named_and_codes_stay_apart(tmp_path, pretrain, tuned):
    train, dev = (
        task_file(tmp_path, "csv", ["0", "1"]),
        task_file(tmp_path, "csv", ["0.0", "1.0"], "dev"),
    )
    told = tuned(f"task.train={train}", f"task.validation={dev}").err
    assert "'0.0', '1.0' are read as other spellings of '0', '1'" in told
    codes = ["250", "250.0", *(f"40{n}.9" for n in range(11))]
    settings = {"train": str(task_file(tmp_path, "csv", codes))}
    with pytest.raises(UserError, match="look like scores"):
        read_task(TaskSettings(**settings))
    assert sorted(read_task(TaskSettings(**settings, kind="sentences")).labels) == sorted(codes)


def test_a_model_remembers_its_fields(tuned, predicted, tmp_path):
    rows = [{"review": each["text"], "label": each["label"]} for each in examples("sentences", 40)]
    tuned(f"task.train={write_jsonl(tmp_path / 'train.jsonl', rows)}", "task.text_field=review")
    expected = [row["score"] for row in predicted("train.jsonl")]
    write_jsonl(
        tmp_path / "more.jsonl", (row | {"text": "the", "text_pair": "near"} for row in rows)
    )
    write_jsonl(tmp_path / "usual.jsonl", ({"text": row["review"]} for row in rows))
    for name in ("more.jsonl", "usual.jsonl"):
        assert [row["score"] for row in predicted(name)] == expected
    for typed in ("task.text_field=text", "task.pair_field=text_pair"):
        assert [row["score"] for row in predicted("more.jsonl", typed)] != expected


def test_values_come_back_as_written_and_unknown_text_gets_null(tuned, pretrain, tmp_path):
    tuned(f"task.train={task_file(tmp_path, 'csv', ['a', 'b'])}")
    line = '{"id": 12345678901234567.89, "more": [1.10, {"e": 1E400}], "text": "the baker, ой"'
    (tmp_path / "new.jsonl").write_text(f'{line}}}\n{{"text": "Ужасный фильм."}}\n')
    told = pretrain(
        "predict", "model.from_pretrained=tuned", "input=new.jsonl", "output=o.jsonl"
    ).err
    known, unknown = (tmp_path / "o.jsonl").read_text().splitlines()
    assert (
        known.startswith(f'{line}, "prediction": "') and json.loads(unknown)["prediction"] is None
    )
    assert "1 of the records, whose text is mostly unknown" in told

    (tmp_path / "new.csv").write_text("text,note\n@the baker,-\n", encoding="utf-8-sig")
    told = pretrain("predict", "model.from_pretrained=tuned", "input=new.csv", "output=o.csv").err
    assert (tmp_path / "o.csv").read_text().startswith("\ufefftext,note,prediction,score\n'@the")
    assert "2 cells got an apostrophe" in told and "JSONL" in told


def test_a_kept_regression_head_is_brought_to_the_labels_scale(pretrain, trained, tmp_path):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(trained / "model", num_labels=1)
    tokenizer = AutoTokenizer.from_pretrained(trained / "model")
    texts = [each["text"] for each in examples("sentences", 80)]
    with torch.no_grad():
        model.classifier.weight *= 1000
        outputs = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0]
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path / "reranker")
    labels = ((outputs - outputs.mean()) / outputs.std()).tolist()
    write_jsonl(
        tmp_path / "t.jsonl", ({"text": t, "label": n} for t, n in zip(texts, labels, strict=True))
    )
    asked = ["task.train=t.jsonl", "task.kind=regression", "train.steps=1", "train.learning_rate=0"]
    shown = pretrain(
        "finetune", "model.from_pretrained=reranker", *asked, "baselines=false", "run.dir=t"
    ).out
    assert summary(tmp_path / "t")["rmse"] < 0.01 and "RMSE" in shown


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", ["right", "left"])
def test_rows_are_cut_as_the_tokenizer_cuts_them(family, side, monkeypatch):
    monkeypatch.setattr(tokenizer := family_tokenizer(family), "truncation_side", side)
    texts = [" ".join((PLACES * 3)[:count]) for count in (1, 2, 3, 5, 9, 20)]
    for inputs in ([[a] for a in texts], [[a, b] for a in texts for b in texts]):
        for length in (15, 16):
            rows = list(text_rows(tokenizer, inputs, length))
            expected = [tokenizer(*each, truncation=True, max_length=length) for each in inputs]
            assert [row.input_ids.tolist() for row in rows] == [e["input_ids"] for e in expected]
            assert [row.was_cut for row in rows] == [
                bool(e.encodings[0].overflowing) for e in expected
            ]


def test_a_pair_of_huge_texts_is_cut_without_pairing_their_overflows():
    (row,) = text_rows(word_tokenizer(["a", "b"]), [["a " * 100_000, "b " * 100_000]], 7)
    assert row.input_ids.tolist() == [2, 5, 5, 3, 6, 6, 3] and row.was_cut
