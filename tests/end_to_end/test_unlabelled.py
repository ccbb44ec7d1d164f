"""Learning from a corpus, with and without a teacher."""

import pytest

from pretrain.config.commands import FinetuneSettings
from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks import unlabelled
from pretrain.tasks.reading import read_task
from tests.support import CHINESE, PAIRS, PLACES, on_ranks, series, summary, weights
from tests.tasks.support import examples, task_folder, write_jsonl

TUNED = [
    *("finetune", "model.from_pretrained=run", "baselines=false", "train.learning_rate=5e-3"),
    *("task.train=task/train.jsonl", "task.validation=task/dev.jsonl"),
]


def corpus(folder, count=256):
    """Sentences like the task's, but which it does not have."""
    works = [f"{worker} {work}" for worker in PAIRS for work in PAIRS.values()]
    lines = [f"The {work} near the {place}, near." for work in works for place in PLACES]
    (folder / "corpus.txt").write_text("\n".join((lines[::3] + lines[1::3])[:count]))
    return "task.unlabelled=corpus.txt"


def sample(folder, text):
    (folder / "corpus.txt").write_text(text, encoding="utf-8")
    paths = {
        "train": "task/train.jsonl",
        "validation": "task/dev.jsonl",
        "unlabelled": "corpus.txt",
    }
    settings = TaskSettings(**{name: str(folder / path) for name, path in paths.items()})
    found = unlabelled.Unlabelled(FinetuneSettings(task=settings), read_task(settings))
    return [text for example in found.examples for text in example.texts]


def test_the_sample_leaves_out_scored_texts_however_they_are_written(tmp_path):
    task_folder(tmp_path / "task")
    scored = [e["text"] for e in examples("sentences", 30, seed=1)]
    inside = f"The tower is near. {'. '.join(scored)}. The bridge is near the meadow."
    text = "\n\n".join(
        [*(f"{each.upper()} !" for each in scored), inside, "near the end", "Near the END"]
    )
    kept = ["The tower is near. The bridge is near the meadow.", "near the end"]
    assert sorted(sample(tmp_path, text)) == kept


def test_the_paragraphs_of_a_scored_text_are_left_out_too(tmp_path):
    first, second = "The miner sleeps near the old gate.", "Nobody in the valley wakes him."
    write_jsonl(
        task_folder(tmp_path / "task") / "dev.jsonl",
        [{"text": f"{first}\n\n{second}", "label": "far"}],
    )
    assert sample(tmp_path, f"{first}\n\nNear the tower. {second}") == ["Near the tower."]


def test_the_sample_is_bounded_and_ignores_the_corpuss_order(tmp_path, monkeypatch):
    task_folder(tmp_path / "task")
    monkeypatch.setattr(unlabelled, "MOST_WORDS", 200)
    lines = [f"the baker near the {number}" for number in range(1000)]
    found = sample(tmp_path, "\n".join(lines))
    assert len(found) == 40 and found == sample(tmp_path, "\n".join(lines[::-1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "holds no text"),
        (CHINESE.read_text("utf-8"), "another language"),
        (
            "Der Bäcker knetet den Teig am Hafen.\nDie Ärztin wartet in der Stadt.",
            "another language",
        ),
        (next(examples("sentences", 1))["text"], "no texts but the task's own"),
    ],
    ids=["empty", "Chinese", "German", "own"],
)
def test_a_corpus_that_cannot_teach_is_refused(tmp_path, text, message):
    task_folder(tmp_path / "task")
    with pytest.raises(UserError, match=message):
        sample(tmp_path, text)


@pytest.mark.slow
def test_a_teacher_passes_on_what_the_labels_lack(pretrain, trained, tmp_path):
    task_folder(tmp_path / "task")
    pretrain(*TUNED, "run.dir=teacher")
    few = [e for e in examples("sentences", 120) if e["text"].endswith((PLACES[0], PLACES[-1]))]
    write_jsonl(tmp_path / "task/train.jsonl", few)
    taught = [*TUNED, corpus(tmp_path, 341), "task.teacher=teacher", "train.steps=30"]
    assert (
        "Learning from 341 unlabelled texts changed it by +" in pretrain(*taught, "run.dir=out").out
    )
    scores = summary(tmp_path / "out")
    assert (
        scores["labelled_only_accuracy"] < 0.9 < scores["accuracy"]
        and scores["teacher_accuracy"] == 1
    )

    write_jsonl(tmp_path / "other.jsonl", ({**e, "label": e["label"] + "!"} for e in few))
    refused = pretrain(*taught, "task.train=other.jsonl", "task.validation=null", fails=True).err
    assert "has the labels 'far', 'near', and the task has 'far!', 'near!'" in refused


@pytest.mark.slow
def test_with_twenty_labels_a_corpus_changes_nothing(pretrain, trained, tmp_path):
    write_jsonl(task_folder(tmp_path / "task") / "train.jsonl", examples("sentences", 20))
    pretrain(*TUNED, "train.steps=2", "run.dir=without")
    assert "is not used" in pretrain(*TUNED, "train.steps=2", corpus(tmp_path), "run.dir=with").err
    assert weights(tmp_path / "with") == weights(tmp_path / "without")


@pytest.mark.slow
def test_both_stages_resume_exactly_and_agree_on_two_ranks(pretrain, trained, tmp_path):
    task_folder(tmp_path / "task")
    asked = [*TUNED, corpus(tmp_path), "train.steps=10", "model.dropout=0", "train.log_every=4"]
    pretrain(*asked, "run.dir=whole")
    for step in (4, 20):  # in the first stage, and then in the second
        assert (
            f"Stopped at step {step}"
            in pretrain(*asked, "run.dir=parts", f"train.stop_after={step}").err
        )
    pretrain("finetune", "run.dir=parts", "baselines=false")
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert (weights(parts), summary(parts)) == (weights(whole), summary(whole))
    on_ranks(2, *asked, "run.dir=ranks", cwd=tmp_path)
    assert series(tmp_path / "ranks", "train/loss") == pytest.approx(
        series(whole, "train/loss"), abs=2e-3
    )
    (tmp_path / "corpus.txt").write_text("The tower is near the bridge.")
    assert "task.unlabelled has changed" in pretrain(*asked, "run.dir=parts", fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "label", "metric"),
    [
        ("regression", lambda near: 100 + 50 * near, "pearson"),
        ("multi_label", lambda near: ["place", "near" if near else "far"], "micro_f1"),
        ("pairs", str, "accuracy"),
    ],
)
def test_other_kinds_learn_from_a_corpus_too(pretrain, trained, tmp_path, kind, label, metric):
    shape = "pairs" if kind == "pairs" else "sentences"
    for name, seed in (("train", 0), ("dev", 1)):
        records = [{**e, "label": label(e["label"] == "near")} for e in examples(shape, 60, seed)]
        write_jsonl(tmp_path / f"task/{name}.jsonl", records)
    asked = [corpus(tmp_path), f"task.kind={kind}"]
    if kind == "pairs":
        write_jsonl(
            tmp_path / "pairs.jsonl", ({**e, "text": e["text"] + " dough"} for e in records)
        )
        # At the other kinds' rate, this barely trained model learns pairs only with some seeds.
        asked = ["task.unlabelled=pairs.jsonl", "train.learning_rate=2e-3", "train.steps=150"]
    pretrain(*TUNED, *asked, "run.dir=out")
    scores = summary(tmp_path / "out")
    assert scores[metric] > 0.95 and scores.get("rmse", 0) < 8 and scores["unlabelled_texts"] > 30
    assert "most confident mistakes" in (tmp_path / "out/report.html").read_text()
