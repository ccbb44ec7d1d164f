import numpy as np
import pytest
import torch

from pretrain.model.inference import by_text, mean_over_windows
from pretrain.tasks.dataset import TaskDataset
from pretrain.tokenization.rows import text_rows
from tests.data.support import NUMBERED

CLS, SEP, FIRST = 2, 3, 5


def words(first, count):
    return " ".join(f"w{number}" for number in range(first, first + count))


def inner(row):
    return [int(token) - FIRST for token in row.input_ids if token >= FIRST]


@pytest.mark.parametrize(("count", "sizes"), [(8, [8]), (9, [5, 4]), (16, [8, 8]), (17, [6, 6, 5])])
def test_a_text_is_divided_among_the_fewest_equal_windows(count, sizes):
    rows = list(text_rows(NUMBERED, [[words(0, count)]], 10, 256))
    assert [len(inner(row)) for row in rows] == sizes
    assert [token for row in rows for token in inner(row)] == list(range(count))
    assert all(
        (row.input_ids[0], row.input_ids[-1], row.was_cut) == (CLS, SEP, False) for row in rows
    )
    assert by_text(rows) == [rows]


def test_what_the_windows_cannot_hold_is_cut_and_counted():
    rows = list(text_rows(NUMBERED, [[words(0, 100)]], 10, 3))
    assert [token for row in rows for token in inner(row)] == list(range(24)) and rows[0].was_cut


def test_every_window_of_a_pair_has_a_short_text_whole_or_a_part_of_a_long_one():
    short, long = by_text(
        list(text_rows(NUMBERED, [[words(0, n), words(100, 12)] for n in (2, 12)], 11, 9))
    )
    assert [inner(row) for row in short] == [[0, 1, *range(n, n + 6)] for n in (100, 106)]
    assert [inner(row) for row in long] == [
        [*range(n, n + 4), *range(n + 100, n + 104)] for n in (0, 4, 8)
    ]
    assert long[0].token_type_ids.tolist() == [0] * 6 + [1] * 5


def test_a_question_that_needs_two_windows_is_not_shredded_by_a_long_passage():
    rows = text_rows(NUMBERED, [[words(0, 6), words(100, 16)]], 11, 9)
    assert [inner(row)[:3] for row in rows] == [[0, 1, 2]] * 2 + [[3, 4, 5]] * 2


def test_a_texts_vector_is_the_mean_of_its_windows():
    rows = list(text_rows(NUMBERED, [[words(0, 17)], [words(0, 1)]], 10, 9))
    assert mean_over_windows(rows, [[[1.0]], [[2.0]], [[6.0]], [[7.0]]]).tolist() == [[3.0], [7.0]]


def test_steps_draw_every_window_in_time_and_the_same_on_any_ranks():
    rows = text_rows(NUMBERED, [[words(100 * n, 64)] for n in range(4)], 10, 9)
    texts = [
        [row._replace(labels=np.array([n])) for row in own]
        for n, own in enumerate(by_text(list(rows)))
    ]
    dataset = TaskDataset(texts, 0, 4, 32, seed=0, dropped_share=0.25)
    alone, first, second = (
        dataset.batches(0, 0, 1),
        dataset.batches(0, 0, 2),
        dataset.batches(0, 1, 2),
    )
    seen = set()
    for _ in range(60):
        (whole,), (a,), (b,) = (
            next(each).micro_batches.to(torch.device("cpu")) for each in (alone, first, second)
        )
        assert torch.equal(whole["input_ids"], torch.cat([a["input_ids"], b["input_ids"]]))
        assert whole["input_ids"].shape == (8, 8) and set(whole["input_ids"][:, -1].tolist()) == {
            SEP
        }
        of_rows = (whole["input_ids"][:, 1] - FIRST) // 100
        assert torch.equal(whole["labels"][whole["owners"], 0], of_rows)
        seen |= set(whole["input_ids"][:, 1:-1].flatten().tolist())
    assert len(seen) == 4 * 64
