import numpy as np
import pytest
from scipy import stats
from simulate_verdicts import MEASURE, Noise, measured_noise, pooled, simulated, verdict_rate

from pretrain.comparison.measures import Measure, measures_of
from pretrain.comparison.significance import NO_CLEAR_DIFFERENCE, Ranking
from pretrain.tasks.uncertainty import jackknife
from tests.tasks.support import task_of

LOSS = Measure("loss", (("loss",),), is_loss=True, resolution=1e-9)
ACCURACY = Measure("accuracy", (("accuracy",),), is_loss=False, resolution=0.01)
# As benchmarks/simulate_verdicts.py finds it on IMDB's 1,500 examples in the study.
MEASURED = Noise(seed=0, pretraining=0.0046, fine_tune=0.006, examples=0.0016, luck=0.7)


def findings(measure, **scores):
    results = [
        {"experiment": name, "seed": seed, measure.title: value, "control": name == "control"}
        for name, values in scores.items()
        for seed, value in enumerate(values)
    ]
    return Ranking(results, measure).findings


def test_two_entries_get_students_t_test():
    first, second = [4.0, 4.1, 4.3, 4.2], [3.9, 3.8, 3.9, 3.85]
    found, test = findings(LOSS, a=first, b=second)["b"], stats.ttest_ind(second, first)
    mean, margin = found.difference.mean, found.difference.margin
    assert (mean - margin, mean + margin) == pytest.approx(test.confidence_interval())
    assert (found.adjusted_p, found.verdict) == (pytest.approx(test.pvalue), "better")


def test_more_entries_share_one_variance_as_in_tukeys_test():
    scores = {"a": [1.0, 1.2, 1.1], "b": [1.5, 1.4, 1.9], "c": [0.2, 0.9, 0.4, 0.5]}
    theirs = stats.tukey_hsd(*scores.values()).confidence_interval()
    error = (theirs.high[1, 0] - theirs.low[1, 0]) / 2 / stats.studentized_range.isf(0.05, 3, 7)
    margin = findings(LOSS, **scores)["b"].difference.margin
    assert margin == pytest.approx(error * 2**0.5 * stats.t.isf(0.025, 7))


def test_a_noisy_control_gets_welchs_test_and_leaves_the_others_alone():
    scores, control = {"a": [1.0, 1.2, 1.1], "b": [1.5, 1.4, 1.9]}, [99.0, 104.0, 109.0]
    assert findings(LOSS, **scores, control=control)["b"] == findings(LOSS, **scores)["b"]
    welch = stats.ttest_ind(control, scores["a"], equal_var=False)
    found = findings(LOSS, a=scores["a"], control=control)["control"]
    assert found.adjusted_p == pytest.approx(welch.pvalue)


def test_one_run_that_failed_to_learn_hides_no_other_verdict():
    scores = {"a": [0.80, 0.81, 0.79], "b": [0.86, 0.85, 0.87], "c": [0.8, 0.5, 0.81]}
    found = findings(ACCURACY, **scores)
    assert (found["b"].verdict, found["c"].verdict) == ("better", NO_CLEAR_DIFFERENCE)


def test_one_more_right_answer_on_every_seed_proves_nothing():
    found = findings(ACCURACY, a=[0.5] * 3, b=[0.51] * 3, c=[0.3] * 3, d=[0.5] * 3)
    verdicts = ["baseline", NO_CLEAR_DIFFERENCE, "worse", NO_CLEAR_DIFFERENCE]
    assert [each.verdict for each in found.values()] == verdicts


def test_a_missing_seed_is_left_out_and_one_seed_gives_no_verdict():
    found = findings(LOSS, a=[1.0, None, 3.0], b=[2.0, 3.0, 4.0], c=[9.0])
    assert (found["b"].difference.mean, found["b"].difference.seeds) == (1.0, 2)
    assert (found["c"].verdict, found["c"].score.margin) == ("too few seeds", None)


def test_the_jackknife_gives_a_shares_variance_and_tasks_add_as_independent():
    task = task_of("sentences", ["a", "b"], [["a"]] * 4000)
    predicted = [["a" if number % 5 else "b"] for number in range(4000)]
    scores = task.scores(predicted) | {"jackknife": jackknife(task, predicted)}
    mean, one, *_ = measures_of({"one": task, "two": task}, None)
    result = {"tasks": {"one": scores, "two": scores}}
    variances = [np.square(measure.of(result).jackknife).sum() for measure in (one, mean)]
    assert variances[0] == pytest.approx(0.8 * 0.2 / 4000, rel=0.4)
    assert variances[1] == pytest.approx(variances[0] / 2)
    assert mean.of({"tasks": {"one": scores}}) is None


@pytest.mark.slow
def test_equal_entries_seldom_get_a_verdict_and_two_points_mostly_do():
    assert verdict_rate(MEASURED, [0, 0], 500) <= 0.05
    assert verdict_rate(MEASURED, [0] * 5, 200) <= 0.05
    assert verdict_rate(MEASURED, [0] * 4, 300, baseline_noise=2) <= 0.08
    assert verdict_rate(MEASURED, [0, 0.02], 300) >= 0.8


@pytest.mark.slow
def test_many_seeds_do_not_turn_the_luck_of_the_examples_into_a_verdict():
    noise = MEASURED._replace(examples=0.006)
    assert verdict_rate(noise, [0, 0], 200, pooled, seeds=10) > 0.4
    assert verdict_rate(noise, [0, 0], 200, seeds=10) < 0.09


@pytest.mark.slow
def test_the_stated_reach_and_seeds_are_those_that_simulation_finds():
    rng = np.random.default_rng(0)
    reports = (Ranking(simulated(rng, MEASURED, [0] * 4), MEASURE) for _ in range(100))
    differences = [each.difference("1", "0") for each in reports]
    reach = np.median([each.detectable(3) for each in differences])
    assert 0.7 < verdict_rate(MEASURED, [0, 0, 0, reach], 200) < 0.9
    seeds = int(np.median([each.seeds_to_detect(0.8 * reach, 3) or 99 for each in differences]))
    assert 0.7 < verdict_rate(MEASURED, [0, 0, 0, 0.8 * reach], 200, seeds=seeds) < 0.92


def test_the_simulation_finds_the_noise_that_it_was_given():
    rng = np.random.default_rng(0)
    noise = MEASURED._replace(examples=0.004)
    results = simulated(rng, noise, [0] * 6, seeds=30)
    for result in results:
        repeats = rng.normal(0, noise.fine_tune, 3)
        scores = {"accuracy": result["score"], "jackknife": result["jackknife"]}
        scores["repeats"] = list(result["score"] + repeats - repeats.mean())
        result |= {"tokens": 1, "tasks": {"task": scores}}
    assert measured_noise(results, "task")[1:5] == pytest.approx(noise[1:5], rel=0.25)
