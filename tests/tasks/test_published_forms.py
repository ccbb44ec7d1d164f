"""The forms in which tasks are published: nested fields, fastText, folders and data sets."""

import pytest
from datasets import Dataset

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.reading import read_task
from tests.data.support import documents_in, saved
from tests.tasks.support import write_jsonl


def read(path, **settings):
    task = read_task(TaskSettings(train=str(path), validation=str(path), **settings))
    return [(example.texts, example.labels) for example in task.train]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_dot_reaches_a_nested_field(tmp_path, suffix):
    records = [
        {"Chat": [{"content": text}, {"content": "Yes."}], "labels": {"main": label, "other": 0}}
        for text, label in (("Good?", "a"), ("Bad?", "b"))
    ]
    path = write_jsonl(tmp_path / f"a.{suffix}", records)
    if suffix == "parquet":
        Dataset.from_list(records).to_parquet(path)
    for field in ("chat", "chat.content"):
        assert documents_in(path, text_field=field) == ["Good?\nYes.", "Bad?\nYes."]
        found = read(path, text_field=field, label_field="labels.main")
        assert found == [(["Good?\nYes."], ["a"]), (["Bad?\nYes."], ["b"])]
    with pytest.raises(UserError, match=r"Name one of 'labels\.main', 'labels\.other'"):
        read(path, text_field="chat", label_field="labels")
    with pytest.raises(UserError, match=r"no field 'chat\.body'"):
        documents_in(path, text_field="chat.body")


def test_a_field_with_a_dot_in_its_own_name_wins(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"a": {"b": "inner"}, "a.b": "outer"}])
    assert documents_in(path, text_field="a.b") == ["outer"]


@pytest.mark.parametrize(
    "content",
    [
        "__label__a is it good?\n__label__b __label__a it is bad\n",
        "\ufeff\r\n__label__a\tis it good?\r\n\r\nit is bad __LABEL__b __label__a",
    ],
)
def test_fasttext_gives_a_task_and_a_corpus(tmp_path, content):
    path = saved(tmp_path, "questions.train", content)
    found = read(path, kind="multi_label")
    assert found == [(["is it good?"], ["a"]), (["it is bad"], ["a\x1fb"])]
    assert documents_in(path) == ["is it good?", "it is bad"]
    with pytest.raises(UserError, match=r"set task\.kind=multi_label"):
        read(path)
