import json
import re

import pyarrow as pa
import pytest
from pyarrow import parquet

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.examples import standard_form
from pretrain.tasks.finding import in_folder
from pretrain.tasks.reading import read_task, read_task_file
from tests.tasks.support import examples, task_folder, write_jsonl

SENTENCES = [(["good, very"], ["1"]), (["很差"], ["0"])]
TAGGED = [(["[", "Ada", "'s", "]"], ["O", "B-PER", "O", "O"])]


def read(tmp_path, name, content, **settings):
    (tmp_path / name).write_bytes(content.encode(settings.get("encoding", "utf-8")))
    file = read_task_file("task.train", str(tmp_path / name), TaskSettings(**settings))
    return [(example.texts, example.labels) for example in file.examples]


def task_of(tmp_path, train, validation=None):
    paths = {"train": write_jsonl(tmp_path / "train.jsonl", train)}
    if validation:
        paths["validation"] = write_jsonl(tmp_path / "dev.jsonl", validation)
    return read_task(TaskSettings(**{key: str(path) for key, path in paths.items()}))


def labelled(*labels):
    return [{"text": f"text {index}", "label": label} for index, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.jsonl", '{"text": "good, very", "label": 1}\n\n{"label": "0", "text": "很差"}', {}),
        ("a.json", '[{"Text": "good, very", "LABEL": 1.0}, {"Text": "很差", "LABEL": 0}]', {}),
        ("a.csv", 'text,label\n"good, very",1\n很差,0\n', {}),
        ("a.csv", 'text,label\n"good, very",1.00E+00\n很差,０\n', {}),
        ("a.CSV", "\ufeffReviews\r\n\r\nLabel; Text\r\n1.0; good, very\r\n;\r\n0;很差\r\n", {}),
        ("a.tsv", "id\ttext\ttext_pair\tlabel\n1\tgood, very\t\t1 \n2\t很差\t\t0\n", {}),
        (
            "a.txt",
            "评论|情感\ngood, very|1\n很差|0\n",
            {"format": "csv", "encoding": "gb18030", "text_field": "评论", "label_field": "情感"},
        ),
    ],
)
def test_sentences_are_the_same_however_they_were_saved(tmp_path, name, content, settings):
    found = read(tmp_path, name, content, **settings)
    assert [(texts, [standard_form(label)]) for texts, (label,) in found] == SENTENCES


@pytest.mark.parametrize(
    "write",
    [json.dumps, str, " ".join, lambda items: f"[{' '.join(map(repr, items))}]"],
    ids=["json", "python", "spaces", "numpy"],
)
def test_a_cell_holds_a_list_however_it_was_written(tmp_path, write):
    assert read(tmp_path, "a.tsv", "tokens\ttags\n" + "\t".join(map(write, TAGGED[0]))) == TAGGED


def test_a_second_text_is_found_under_a_heading_in_words(tmp_path):
    assert read(tmp_path, "a.csv", "Text,Text Pair,Label\na,b,1\n") == [(["a", "b"], ["1"])]


def test_parquet_gives_the_same_and_names_the_fields_left_unused(tmp_path):
    columns = {"text": ["good, very", "很差"], "label": [1, 0], "hypothesis": ["a", "b"]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    file = read_task_file("task.train", str(tmp_path / "a.parquet"), TaskSettings())
    assert [(example.texts, example.labels) for example in file.examples] == SENTENCES
    task = read_task(TaskSettings(train=str(file.path), validation=str(file.path)))
    assert task.unused_fields == ["hypothesis"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\ngood,1\nbad,\n", "line 3: 'label' is missing"),
        ("a.csv", "text,label,label\ngood,1,0\n", "several columns are named 'label'"),
        ("a.csv", "sentence,label\ngood,1\n", "Name the right one with task.text_field"),
        ("a.csv", "text,target\ngood,1\n", "task.label_field"),
        ("a.csv", "tokens,tags\nAda,B-PER\nran,O\n", "one word in each record"),
        ("a.tsv", "tokens\ttags\n[Ada, ran]\t[B-PER, O]\n", "'tags' is not a whole list"),
        ("a.tsv", "tokens\ttags\n[Ada, ran]\t['B-PER', 'O']\n", "'tokens' is not a whole list"),
        ("a.tsv", "tokens\ttags\n['a' ... 'z']\t['O' ... 'O']\n", "not a whole list"),
        ("a.jsonl", '{"text": NaN, "label": 1}', "line 1: 'text' is empty"),
        ("a.jsonl", '{"text": "a", "label": NaN}', "line 1: 'label' is missing"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', "must be one name or number"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "2 tokens and 1 tags"),
        ("a.jsonl", '{"text": "a", "label": 1, "tokens": ["a"], "tags": ["O"]}', "task.kind"),
        ("a.csv", "text,label\n", "holds no examples"),
        ("a.jsonl", "\n", "holds no examples"),
        ("a.tsv", "tokens\ttags\nin, Rome\tO, B-LOC\n", "put only spaces between"),
        ("a.tsv", "text\tlabel\ngood\t['joy', 'hope']\n", "must be one name or number"),
        ("a.txt", "good\t1\n", "task.format"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("train", "validation", "message"),
    [
        (labelled("Good", "good", "bad"), labelled("bad"), "differ only in letter case"),
        (labelled("a", "a"), labelled("a"), "1 different labels"),
        (labelled("yes", "no"), labelled(1, 0), "Write the labels of both files alike"),
        (labelled(*(n / 16 for n in range(16))), labelled(0.5), "task.kind=regression"),
        (labelled(0, 1), list(examples("pairs", 2)), "has one text, and"),
        (labelled(0, 1), list(examples("entities", 2)), "the other words"),
        ([{"tokens": ["a", "b"], "tags": ["B-X", "X"]}] * 2, None, "neither O nor an entity's"),
    ],
)
def test_labels_that_do_not_agree_are_refused(tmp_path, train, validation, message):
    with pytest.raises(UserError, match=message):
        task_of(tmp_path, train, validation)


def test_numbers_keep_their_order_and_odd_labels_are_pointed_out(tmp_path, caplog):
    assert task_of(tmp_path, labelled(10, 2, 1), labelled(1)).labels == ["1", "2", "10"]
    task_of(tmp_path, labelled(-1, 1), labelled(1))
    assert "means no label" not in caplog.text
    task_of(tmp_path, labelled(0, 1), labelled(1, 0, -1))
    assert "'-1' is trained on and scored as a class" in caplog.text
    task_of(tmp_path, labelled("good", "bad", "good."), labelled("good", "bad"))
    assert "a row of totals gives: 'good.'" in caplog.text


def test_a_tenth_is_held_out_evenly_from_a_file_that_is_sorted_by_label(tmp_path):
    task = task_of(tmp_path, labelled(*[0] * 100, *[1] * 100))
    assert (len(task.train), len(task.validation)) == (180, 20)
    assert not {e.place for e in task.train} & {e.place for e in task.validation}
    assert 5 <= sum(example.labels == ["1"] for example in task.validation) <= 15


def test_a_folder_gives_its_two_files_unless_that_is_ambiguous(tmp_path):
    settings = in_folder(str(task_folder(tmp_path)), TaskSettings())
    assert (settings.train, settings.validation) == (
        str(tmp_path / "train.jsonl"),
        str(tmp_path / "dev.jsonl"),
    )
    (tmp_path / "Validation.csv").touch()
    with pytest.raises(UserError, match="must hold one validation file"):
        in_folder(str(tmp_path), TaskSettings())
