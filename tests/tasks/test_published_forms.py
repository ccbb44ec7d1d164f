"""The forms in which tasks are published: nested fields, fastText, folders and data sets."""

from shutil import copytree

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.reading import read_task
from tests.data.support import documents_in, saved
from tests.tasks.support import records_in, write_jsonl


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


REVIEWS = [(["good"], ["pos"]), (["bad"], ["neg"])]


def reviews(texts=("good", "bad"), labels=(1, 0)):
    features = Features(text=Value("string"), label=ClassLabel(names=["neg", "pos"]))
    return Dataset.from_dict({"text": texts, "label": labels}, features)


def test_a_saved_data_set_and_one_from_the_hub_give_their_classes_names(tmp_path):
    splits = DatasetDict(train=reviews(), validation=reviews(["fine"], [1]))
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "validation": 1})
    for name, split in splits.items():
        split.to_parquet(tmp_path / "hub" / f"{name}.parquet")
    for source in (tmp_path / "saved", f"hf:{tmp_path / 'hub'}"):
        task = read_task(TaskSettings(train=str(source), validation=str(source)))
        assert [example[:2] for example in task.train] == REVIEWS
        assert [example[:2] for example in task.validation] == [(["fine"], ["pos"])]
    assert read(tmp_path / "saved/train", label_names=False)[0] == (["good"], ["1"])


def test_tags_get_their_names_and_minus_one_is_no_label(tmp_path):
    features = Features(tokens=List(Value("string")), ner=List(ClassLabel(names=["O", "B-X"])))
    path = tmp_path / "a.parquet"
    Dataset.from_dict({"tokens": [["a", "b"]], "ner": [[1, 0]]}, features).to_parquet(path)
    assert read(path, tags_field="ner") == [(["a", "b"], ["B-X", "O"])]
    reviews(labels=[1, -1]).to_parquet(path)
    with pytest.raises(UserError, match="row 2: 'label' is missing"):
        read(path)


def test_each_class_may_have_a_folder(tmp_path):
    files = {"pos/1.txt": "\ufeffgood\r\n", "neg/old/1": "bad", "neg/2.txt": "", "urls.txt": "x"}
    for name, content in (files | {"pos/.DS_Store": "\0"}).items():
        (path := tmp_path / "all" / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    folder = tmp_path / "all" / "train"
    assert read(folder) == REVIEWS[::-1]
    settings = TaskSettings(train=str(folder), validation=str(folder))
    before = read_task(settings).files["task.train"].digest
    (folder / "pos").rename(folder / "positive")
    assert read_task(settings).files["task.train"].digest != before
    with pytest.raises(UserError, match="holds 'train', which seem to be splits"):
        read(folder.parent)
    copytree(folder, tmp_path / "all" / "testing")
    with pytest.raises(UserError, match="holds 'testing', 'train', which seem"):
        read(folder.parent)
    (folder / "neg").rename(folder / "license")
    assert sorted(read(folder)) == [(["bad"], ["license"]), (["good"], ["positive"])]
    with pytest.raises(UserError, match="has no labels"):
        read(folder / "positive")


@pytest.mark.slow
def test_finetune_and_predict_read_a_saved_data_set(pretrain, trained, tmp_path):
    reviews(["the baker", "the bridge"] * 2, [1, 0] * 2).save_to_disk(tmp_path / "saved")
    asked = ["task.train=saved", "task.validation=saved", "train.steps=1", "baselines=false"]
    pretrain("finetune", "model.from_pretrained=run", *asked, "run.dir=out")
    pretrain("predict", "model.from_pretrained=out", "input=saved", "output=out.jsonl")
    found = records_in(tmp_path / "out.jsonl")
    assert [record["label"] for record in found] == ["pos", "neg"] * 2
    assert {record["prediction"] for record in found} <= {"pos", "neg"}


def test_a_table_from_the_hub_keeps_its_labels_as_written(tmp_path):
    (tmp_path / "hub").mkdir()
    saved(tmp_path, "hub/train.csv", "Text,Label\na,01\nNA,1\n")
    assert read(f"hf:{tmp_path / 'hub'}::train") == [(["a"], ["01"]), (["NA"], ["1"])]


def test_a_gap_in_a_nested_list_does_not_shift_the_tags(tmp_path):
    words = [{"word": "Ann"}, {"tag": "B-X"}, {"word": "left", "tag": "O"}]
    path = write_jsonl(tmp_path / "a.jsonl", [{"w": words}])
    with pytest.raises(UserError, match="line 1"):
        read(path, tokens_field="w.word", tags_field="w.tag")
