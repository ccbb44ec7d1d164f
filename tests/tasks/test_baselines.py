from dataclasses import replace

import pytest

from pretrain.config.data import TaskSettings
from pretrain.tasks import linear
from pretrain.tasks.reading import read_task
from pretrain.tasks.tf_idf import tf_idf_scores
from tests.tasks.support import examples, write_jsonl


def task_with(tmp_path, records, kind="auto"):
    path = write_jsonl(tmp_path / "train.jsonl", records)
    return read_task(TaskSettings(train=str(path), kind=kind))


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("sentences", lambda each: each["label"]),
        ("regression", lambda each: 1000.0 * len(each["label"])),
        ("multi_label", lambda each: [each["label"], "all", each["text"].split()[1]]),
    ],
)
def test_tf_idf_learns_what_the_words_say(tmp_path, kind, label):
    records = [each | {"label": label(each)} for each in examples("sentences", 300)]
    task = task_with(tmp_path, records, kind)
    assert tf_idf_scores(task)[next(iter(task.metrics))] > 0.97


def test_tf_idf_tags_words_and_passes_over_those_without_a_tag(tmp_path):
    records = [each | {"tags": [-100, *each["tags"][1:]]} for each in examples("entities", 100)]
    assert tf_idf_scores(task_with(tmp_path, records))["f1"] == 1


def test_tf_idf_reads_chinese_by_character_and_sees_what_a_pair_shares(tmp_path):
    unseen = [chr(0x4E00 + number) for number in range(400)]
    records = [{"text": f"{a}很{'好差'[n % 2]}{a}", "label": n % 2} for n, a in enumerate(unseen)]
    assert tf_idf_scores(task_with(tmp_path, records))["accuracy"] == 1
    records = [
        {"text": a, "text_pair": unseen[n - n % 2], "label": n % 2} for n, a in enumerate(unseen)
    ]
    assert tf_idf_scores(task_with(tmp_path, records))["accuracy"] == 1


def test_texts_without_words_get_the_majority_label(tmp_path):
    task = task_with(tmp_path, [{"text": "!" * n, "label": n % 4 > 0} for n in range(1, 80)])
    assert tf_idf_scores(task)["accuracy"] == task.baseline_scores()["majority_accuracy"]


def test_a_large_task_is_sampled_from_its_whole_length(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_LABELS", 50)
    task = task_with(tmp_path, examples("sentences", 300))
    task = replace(task, train=sorted(task.train, key=lambda example: example.labels))
    sample = linear.fitted_examples(task)
    assert len(sample) == 50 and {example.labels[0] for example in sample} == {"near", "far"}
