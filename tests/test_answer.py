import pytest

from pretrain.comparison.answer import answer
from pretrain.comparison.report import Comparison
from pretrain.tasks.examples import Example
from tests.tasks.support import task_of

TASK = task_of("sentences", ["a", "b"], [["a"], ["b"]] * 500)
TASK.train.append(Example([], ["a"], ""))
ROLES = {"none": {"control": True}, "published": {"reference": True}}


def answered(seeds=3, losses=None, **means):
    results = [
        {
            "experiment": name,
            "seed": seed,
            "tasks": {
                "task": {
                    "accuracy": (mean + (seed - 1) / 2) / 100,
                    "tf_idf_accuracy": 0.75,
                    "train_loss": (losses or {}).get(name, 0.1),
                }
            },
        }
        | ROLES.get(name, {"steps": 1, "tokens": 5, "mask_rate": 0, "training_seconds": 3 * mean})
        for name, mean in means.items()
        for seed in range(seeds)
    ]
    return dict(answer(Comparison(results, {"task": TASK}, None, [])))


def test_the_winner_is_named_with_its_lead_and_cost():
    words = answered(a=80, b=84, c=83.8, d=70, none=60, published=90)
    assert words["Did pretraining help?"].startswith(
        "Yes. After fine-tuning, b scores 84.0%, which is 24"
    )
    assert words["Which to use"] == (
        "Use b. It is 4.0 ± 0.9 points ahead of a. It is not clearly ahead of c. a is clearly "
        "better than d."
    )
    assert words["Cost"] == "Pretraining b takes 4 minutes for 5 tokens, 1.05 times as long as a."
    others = words["Without pretraining your own"]
    assert "75.0%, 9.0 points behind b" in others and "published scores 90.0%, 6.0" in others
    assert "What these runs can detect" not in words


def test_without_a_verdict_it_says_what_would_give_one():
    words = answered(a=80, b=81, none=60)
    assert words["Which to use"].startswith("No entry is clearly better than a, so keep it.")
    # Student's test needs 6 in each group for 80% power at two standard deviations.
    assert "difference of 1.5 points" in words["What these runs can detect"]
    assert "of 1.0 points, you would need about 6 seeds" in words["What these runs can detect"]
    assert "over 100 seeds" in answered(a=80, b=80.1)["What these runs can detect"]


def test_an_interval_that_leaves_out_0_without_a_verdict_is_explained():
    words = answered(a=80, b=81, c=80, d=80, none=60)
    assert "b is 1.0 ± 0.9 points ahead" in words["Which to use"]
    assert "leaves out 0, but among 3 comparisons" in words["What these runs can detect"]
    assert "leaves out 0" not in answered(a=80, b=80.5)["What these runs can detect"]


@pytest.mark.parametrize(
    ("scores", "helped", "choice"),
    [
        ({"a": 80, "b": 70, "none": 80.5}, "Not clearly.", "Use a. It is 10.0 ± 1.1 points ahead"),
        ({"a": 60, "b": 50, "none": 80}, "No, it did harm.", "None of them: none is better."),
        ({"a": 61, "b": 62, "c": 61, "none": 60}, "Yes. After fine-tuning, b", "No entry"),
        ({"a": 60, "b": 80, "none": 60}, "Yes.", "Use b."),
        (
            {"seeds": 1, "a": 60, "b": 80, "none": 50},
            "One seed cannot say.",
            "One seed cannot say.",
        ),
    ],
)
def test_each_outcome_has_its_words(scores, helped, choice):
    words = answered(**scores)
    assert words["Did pretraining help?"].startswith(helped)
    assert words["Which to use"].startswith(choice)


def test_a_loss_to_the_control_is_doubted_if_the_fine_tune_underfits():
    scores = {"a": 60, "b": 60, "none": 70}
    assert "short fine-tunes" in answered(losses={"a": 1.1}, **scores)["Which to use"]
    assert "short fine-tunes" not in answered(losses={"none": 1.1}, **scores)["Which to use"]


def test_with_only_the_control_left_nothing_is_recommended():
    assert answered(none=60) == {"Which to use": "No pretrained model has a score to be ranked by."}
