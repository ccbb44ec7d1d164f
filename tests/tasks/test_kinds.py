"""Reading the labels of a regression, and of a task with several labels."""

import pytest

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.reading import read_task
from tests.data.support import saved
from tests.tasks.support import write_jsonl


def task_with(folder, kind, labels):
    records = ({"text": f"text {n}", "label": label} for n, label in enumerate(labels))
    path = str(write_jsonl(folder / "a.jsonl", records))
    return read_task(TaskSettings(train=path, validation=path, kind=kind))


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        ([1, 2.5, "-3e-2", " ４ ", "−1"], [1, 2.5, -0.03, 4, -1]),
        (["4,75", "2,615", "5", "1.234,5"], [4.75, 2.615, 5, 1234.5]),
        (["0,125", "2,615"], [0.125, 2.615]),
        (["1,234.5", "2,615", "7.5"], [1234.5, 2615, 7.5]),
    ],
)
def test_a_number_is_read_as_its_file_writes_numbers(tmp_path, written, numbers):
    task = task_with(tmp_path, "regression", written)
    assert task.targets(task.train).ravel().tolist() == pytest.approx(numbers)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["2,615", "5"], "line 1: the file does not settle whether 2,615"),
        (["4,75", "1.234"], "line 2: the file does not settle whether 1.234"),
        ([1, "50%"], "line 2: 'label' is '50%', and must be a number"),
        ([1, "nan"], "must be a number"),
        ([1, True], "must be a number"),
        ([1, [1, 2]], "task.kind=multi_label"),
        ([1, "1e999"], "is beyond"),
        ([2, 2.0], "the same number"),
    ],
)
def test_a_number_that_could_be_misread_is_refused(tmp_path, written, message):
    with pytest.raises(UserError, match=message):
        task_with(tmp_path, "regression", written)


def test_a_spreadsheets_semicolons_and_decimal_commas_need_no_header(tmp_path):
    path = str(
        saved(tmp_path, "a.csv", "A man, a plan;a canal;4,75\r\nGo;Stop;2\r\nUp;Down;0,5\r\n")
    )
    columns = ["text", "text_pair", "label"]
    task = read_task(TaskSettings(train=path, validation=path, kind="regression", columns=columns))
    assert task.train[0][:2] == (["A man, a plan", "a canal"], ["4.75"])


@pytest.mark.parametrize(
    "written",
    [
        [["b", "a"], ["c d"], []],
        ["b,a", "c d", ""],
        ["a; b;", " c d ", " "],
        ["a|b|a", "c d", "[]"],
        ["['a', 'b']", '["c d"]', "[]"],
        ["[a, b]", "[c d]", ""],
        ["('a', 'b')", "('c d',)", "()"],
        ["{'b', 'a'}", "{'c d'}", "set()"],
        ["a，b", "c d", ""],
    ],
    ids=str,
)
def test_several_labels_are_the_same_however_they_were_written(tmp_path, written):
    task = task_with(tmp_path, "multi_label", written)
    assert task.labels == ["a", "b", "c d"]
    assert task.targets(task.train).tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "written",
    [
        [[0, 1], [2], []],
        ["0,1", 2, ""],
        [[1, 1, 0], [0.0, 0.0, 1.0], "[0 0 0]"],
        [[True, True, False], "[0. 0. 1.]", []],
    ],
    ids=str,
)
def test_numbers_are_labels_unless_they_are_a_flag_for_each(tmp_path, written):
    task = task_with(tmp_path, "multi_label", written)
    assert task.targets(task.train).tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_lists_under_another_kind_are_warned_of_and_names_with_commas_are_not(tmp_path, caplog):
    task_with(tmp_path, "auto", ["arts, crafts", "news", "sport"])
    assert "multi_label" not in caplog.text
    task_with(tmp_path, "auto", ["arts;news", "news", "sport"])
    assert "Set task.kind=multi_label" in caplog.text
