import math
from dataclasses import replace

import pytest
import torch

from pretrain.config.commands import FinetuneSettings, TuningSettings
from pretrain.tasks.consensus import class_consensus
from pretrain.tasks.decisions import positive_label, threshold_table
from pretrain.tasks.examples import Example
from pretrain.tasks.rule import dropout_of, plan_of
from pretrain.tasks.uncertainty import interval
from tests.tasks.support import task_of


def planned(examples, classes=2, width=128, tokens=128, **typed):
    task = task_of("sentences", list(map(str, range(classes))))
    return plan_of(TuningSettings(**typed), task, examples, tokens, width)


def with_counts(**counts):
    train = [Example(["a"], [label], "") for label, count in counts.items() for _ in range(count)]
    return replace(task_of("sentences", sorted(counts)), train=train)


def test_pairs_get_smaller_and_gentler_steps_without_noise():
    task = replace(task_of("sentences", ["0", "1"]), name="pairs")
    assert plan_of(TuningSettings(), task, 8000, 20, 128)[:4] == (1500, 16, 3e-4, 0)
    assert plan_of(TuningSettings(), task, 500, 20, 128).adversarial == 0
    assert [dropout_of(FinetuneSettings(), task, width) for width in (128, 768)] == [0, 0.1]


@pytest.mark.parametrize(
    ("examples", "classes", "steps", "batch_size"),
    [
        (20, 2, 60, 16),
        (500, 2, 256, 16),
        (770, 77, 810, 16),
        (3000, 2, 600, 16),
        (64_000, 2, 6000, 32),
    ],
)
def test_the_length_follows_the_examples_and_the_classes(examples, classes, steps, batch_size):
    assert planned(examples, classes)[:2] == (steps, batch_size)


def test_a_large_model_gets_a_lower_rate_and_no_second_pass():
    tiny, base = planned(500), planned(500, width=768)
    assert (tiny.learning_rate, base.learning_rate) == (5e-4, 3e-5)
    assert tiny.adversarial > base.adversarial == 0


def test_the_embeddings_learn_faster_only_with_many_classes_in_long_rows():
    cases = [(2, 128), (16, 16), (16, 128), (500, 512)]
    assert [planned(500, n, tokens=length).embedding_factor for n, length in cases] == [1, 1, 8, 10]


def test_typed_settings_win_and_the_short_rule_adds_nothing():
    assert planned(500, epochs=2, batch_size=50, learning_rate=1, adversarial=0)[:4] == (
        20,
        50,
        1,
        0,
    )
    assert planned(500, 23, rule="short") == (128, 32, 5e-4, 0, 1, 1, 0, 0)


def test_a_rare_class_is_favoured_in_full_only_in_a_small_task():
    first, second = with_counts(a=160, b=40).class_shifts()
    assert math.exp(first - second) == pytest.approx(4)
    assert (planned(200).class_balance, planned(20_000).class_balance) == (1, 0.5)


@pytest.mark.parametrize(
    ("counts", "asked", "expected"),
    [
        ({"fraud": 1, "ok": 9}, None, "fraud"),
        ({"neg": 1, "Pos": 9}, None, "Pos"),
        ({"0": 1, "1": 9}, 0, "0"),
        ({"true": 1, "false": 9}, False, "false"),
        ({"a": 1, "b": 2, "c": 3}, None, None),
    ],
)
def test_the_positive_label_means_yes_or_is_the_rarer(counts, asked, expected):
    assert positive_label(with_counts(**counts), asked) == expected


def test_a_threshold_counts_the_probabilities_from_it_on():
    rows = {
        r["threshold"]: r for r in threshold_table([True, False, True, False], [0.9, 0.5, 0.3, 0.1])
    }
    assert [rows[0.5][name] for name in ("share", "precision", "recall")] == [0.5, 0.5, 0.5]
    assert [rows[0.3][name] for name in ("recall", "f1", "accuracy")] == [1, 0.8, 0.75]


@pytest.mark.parametrize(("examples", "share"), [(20, 0.5), (200, 0.93)])
def test_few_examples_keep_their_class_shares_among_unlabelled_texts(examples, share):
    lean = torch.linspace(-0.2, 2.8, 500)
    logits = torch.stack([lean, -lean], dim=1)
    agreed = class_consensus(logits, logits, torch.tensor([0.5, 0.5]), examples)
    assert agreed.softmax(dim=1)[:, 0].mean() == pytest.approx(share, abs=0.06)


def test_an_svm_that_always_picks_the_common_class_does_not_outvote_the_model():
    lean = torch.linspace(-1, 1, 500)
    logits, margins = (torch.stack([each, -each], dim=1) for each in (lean, 0.6 + lean / 10))
    agreed = class_consensus(logits, margins, torch.tensor([0.8, 0.2]), 300)
    assert agreed.argmax(dim=1).tolist() == [1] * 250 + [0] * 250


def test_an_interval_has_a_width_and_stays_in_range():
    two = task_of("sentences", ["a", "b"], [["a"], ["b"]])
    assert interval(two, [["a"], ["b"]]) == interval(two, [["a"], ["a"]]) == [0, 1]
