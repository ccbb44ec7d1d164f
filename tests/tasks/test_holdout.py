"""Our own split of a task trains on every class, and keeps equal texts on one side."""

import pytest

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.examples import label_counts
from pretrain.tasks.reading import read_task
from tests.support import summary
from tests.tasks.support import write_jsonl


def split(tmp_path, records, **settings):
    path = write_jsonl(tmp_path / "train.jsonl", records)
    return read_task(TaskSettings(train=str(path), **settings))


@pytest.mark.parametrize("shift", range(5))
def test_each_class_gives_a_tenth_and_keeps_an_example(tmp_path, shift):
    labels = ["ok"] * 187 + ["fraud"] * 10 + ["rare"] * 2 + ["single"]
    labels = labels[37 * shift :] + labels[: 37 * shift]
    task = split(tmp_path, [{"text": f"text {n}", "label": each} for n, each in enumerate(labels)])
    assert label_counts(task.validation) == {"ok": 19, "fraud": 1, "rare": 1}
    assert task.labels == ["fraud", "ok", "rare", "single"]
    assert task.baseline_scores()["majority_f1"] < 0.4


def test_copies_stay_on_one_side_whatever_their_case_or_order(tmp_path):
    pairs = [
        pair for n in range(100) for pair in ((f"a {n}", "b"), (f"A  {n}", "b"), ("b", f"a {n}"))
    ]
    records = [{"text": a, "text_pair": b, "label": n // 3 % 2} for n, (a, b) in enumerate(pairs)]
    task = split(tmp_path, records)
    lines = [int(example.place.rpartition(" ")[2]) for example in task.validation]
    assert len(lines) == 30 and len({(line - 1) // 3 for line in lines}) == 10


def test_every_tag_and_every_one_of_several_labels_is_trained_on(tmp_path):
    tagged = [{"tokens": ["a", str(n)], "tags": ["O", f"B-{min(n, 20)}"]} for n in range(60)]
    assert len(label_counts(split(tmp_path, tagged).train)) == 22
    several = [{"text": f"text {n}", "label": ["all", f"only {min(n, 20)}"]} for n in range(60)]
    assert len(split(tmp_path, several, kind="multi_label").labels) == 22


def test_a_file_that_cannot_be_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="too few different texts"):
        split(tmp_path, [{"text": each, "label": each} for each in "ab" * 20])


def test_an_overlap_of_the_users_files_is_in_the_summary_and_the_card(pretrain, trained, tmp_path):
    records = [{"text": f"the baker {'near ' * n}", "label": n % 2} for n in range(20)]
    write_jsonl(tmp_path / "train.jsonl", records[:12])
    write_jsonl(tmp_path / "dev.jsonl", records[9:])
    asked = ["task.train=train.jsonl", "task.validation=dev.jsonl", "task.test=train.jsonl"]
    pretrain(
        "finetune",
        "model.from_pretrained=run",
        *asked,
        "baselines=false",
        "train.steps=1",
        "run.dir=t",
    )
    found = summary(tmp_path / "t")
    assert (found["validation_overlap"], found["test_overlap"]) == (3, 12)
    assert "3 of the examples were trained on" in (tmp_path / "t/model/README.md").read_text()
