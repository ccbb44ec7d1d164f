import numpy as np
import pytest
from scipy import stats

from pretrain.comparison.significance import NO_CLEAR_DIFFERENCE, Measure, judge

LOSS = Measure("loss", ("loss",), is_loss=True, resolution=1e-9)
ACCURACY = Measure("accuracy", ("accuracy",), is_loss=False, resolution=0.01)


def results_of(measure, **scores):
    return [
        {"experiment": name, "seed": seed, measure.title: value, "control": name == "control"}
        for name, values in scores.items()
        for seed, value in enumerate(values)
    ]


def findings(measure, **scores):
    return judge(results_of(measure, **scores), [measure])[measure]


def test_one_comparison_is_the_paired_t_test():
    first, second = [4.0, 5.0, 6.0, 7.0], [3.9, 4.8, 5.9, 6.85]
    found, test = findings(LOSS, a=first, b=second)["b"], stats.ttest_rel(second, first)
    mean, margin, _ = found.difference
    assert (mean - margin, mean + margin) == pytest.approx(test.confidence_interval())
    assert (found.adjusted_p, found.verdict) == (pytest.approx(test.pvalue), "better")


@pytest.mark.slow
def test_equal_strategies_are_seldom_told_apart_however_many_are_compared():
    rng, alarms, unadjusted = np.random.default_rng(0), 0, 0
    for _ in range(200):
        scores = {f"e{index}": rng.normal(size=3) for index in range(13)}
        results = results_of(LOSS, **scores, control=rng.normal(100, size=3))
        for result in results:
            result["accuracy"] = rng.normal()
        found = [
            each
            for by_name in judge(results, [LOSS, ACCURACY]).values()
            for name, each in by_name.items()
            if each.difference and name != "control"
        ]
        alarms += any(each.verdict != NO_CLEAR_DIFFERENCE for each in found)
        unadjusted += any(abs(each.difference.mean) > each.difference.margin for each in found)
    assert alarms <= 16 and unadjusted > 100  # 5% would be 10


def test_the_control_does_not_change_the_others_verdicts():
    scores = {"a": [1.0, 2.0, 3.0], "b": [1.5, 2.6, 3.4], "c": [1.0, 2.2, 2.9]}
    beside_it = findings(LOSS, **scores, control=[9.0, 10.0, 11.01])
    assert beside_it["b"] == findings(LOSS, **scores)["b"]


def test_one_more_right_answer_on_every_seed_proves_nothing():
    found = findings(ACCURACY, a=[0.5, 0.6, 0.7], b=[0.51, 0.61, 0.71], c=[0.3, 0.4, 0.5])
    assert [each.verdict for each in found.values()] == ["baseline", NO_CLEAR_DIFFERENCE, "worse"]


def test_a_missing_seed_is_left_out_of_the_pairs_and_one_seed_gives_no_verdict():
    found = findings(LOSS, a=[1.0, None, 3.0], b=[2.0, 50.0, 4.0], c=[9.0])
    assert (found["b"].difference.mean, found["b"].difference.seeds) == (1.0, 2)
    assert (found["c"].verdict, found["c"].score.margin) == ("too few seeds", None)
