"""Budgets in epochs and in time, extending a run, and the forecast."""

import json
import mmap
import random
import re
import signal
from types import SimpleNamespace

import pytest

from pretrain.config.durations import seconds_in
from pretrain.config.train import LoopSettings
from pretrain.data.schedule import Schedule
from pretrain.errors import UserError
from pretrain.training.trainer import Trainer
from tests.support import Job, on_ranks, results, series, summary, weights

LOOP = LoopSettings(steps=1, batch_size=1, learning_rate=1.0, warmup_share=0.1, decay_share=0.6)


@pytest.fixture
def train(pretrain, small):
    """Without a budget."""
    asked = [each for each in small if not each.startswith("train.steps")]

    def call(*arguments, **options):
        return pretrain("train", *asked, *arguments, **options)

    call.asked = ["train", *asked]
    return call


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("40s", 40), ("10m", 600), ("2h", 7200), ("1h30m", 5400), ("1.5 Hours", 5400), ("1d", 86400)],
)
def test_a_time_is_read_with_its_units(typed, seconds):
    assert seconds_in(typed) == seconds


@pytest.mark.parametrize(
    "typed", ["60", "", "0s", "-1m", "1:30:00", "10ms", "5m1h", "infs", "1,5h"]
)
def test_a_time_that_could_be_misread_is_refused(typed):
    with pytest.raises(UserError, match="like 40s, 10m"):
        seconds_in(typed)


def test_two_epochs_read_twice_the_tokens_of_one(train, tmp_path):
    for epochs in (1, 2):
        train(f"train.epochs={epochs}", "train.batch_size=37", f"run.dir={epochs}")
    one, two = summary(tmp_path / "1"), summary(tmp_path / "2")
    assert two["tokens"] == 2 * one["tokens"]
    assert two["steps"] in (2 * one["steps"] - 1, 2 * one["steps"])


@pytest.mark.parametrize(
    "pair", ["steps=5 epochs=1", "steps=5 max_time=1m", "epochs=1 max_time=1m", "steps=null"]
)
def test_anything_but_one_budget_is_refused(train, tmp_path, pair):
    told = train(*(f"train.{each}" for each in pair.split()), fails=True).err
    assert "Give one of train.steps, train.epochs and train.max_time" in told
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("preset", ["steps: 9", "epochs: 7", "max_time: 1h"])
@pytest.mark.parametrize("typed", ["steps=2", "epochs=0.001", "max_time=0.001s"])
def test_a_typed_budget_replaces_a_presets(train, tmp_path, preset, typed):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/own.yaml").write_text(f"# @package _global_\ntrain:\n  {preset}\n")
    train("--config-dir", tmp_path, "+experiment=own", f"train.{typed}", "run.dir=run")
    assert summary(tmp_path / "run")["steps"] == (1 if "epochs" in typed else 2)


@pytest.mark.parametrize("seed", range(20))
def test_a_timed_schedule_only_moves_on_and_ends_at_a_rate_of_0(seed):
    chance, schedule, rates, shares, step = random.Random(seed), Schedule(None), [], [], 0
    while step < schedule.last_step:
        step += 1
        rates.append(schedule.rate(step, LOOP))
        shares.append(schedule.progress(step))
        if step < schedule.last_step and chance.random() < 0.2:  # the pace is never as planned
            left = max(1, round((300 - step) * chance.uniform(0.7, 1.4)))
            schedule.plans.append([step, step + left])
    assert shares == sorted(shares) and shares[-1] == 1
    assert (max(rates), rates[-1]) == (1, 0)
    assert rates == [schedule.rate(each, LOOP) for each in range(1, step + 1)]


@pytest.mark.slow
def test_a_timed_run_resumes_and_is_repeated_exactly_from_its_record(train, tmp_path, monkeypatch):
    # On this clock a step takes from 20 to 80 ms, however fast the machine is.
    clock, step, chance = SimpleNamespace(now=0.0), Trainer.step, random.Random(0)

    def timed_step(*arguments, **options):
        clock.now += chance.uniform(0.02, 0.08)
        return step(*arguments, **options)

    monkeypatch.setattr(Trainer, "step", timed_step)
    monkeypatch.setattr("pretrain.runtime.clock.RunningClock.seconds", lambda _: clock.now)
    asked = ["train.max_time=1.5s", "masking=decaying", "train.log_every=7"]
    train(*asked, "train.workers=1", "train.stop_after=9", "run.dir=timed")
    train(*asked, "train.workers=1", "run.dir=timed")
    timed = summary(tmp_path / "timed")
    assert timed["training_seconds"] == pytest.approx(1.5, abs=0.1)
    assert series(tmp_path / "timed", "train/lr")[timed["steps"]] == 0
    assert timed["schedule"][-1][1] == timed["steps"] > 9
    assert "already finished" in train("train.max_time=0.025m", *asked[1:], "run.dir=timed").err
    train(*asked, "train.schedule_from=timed", "run.dir=again")
    assert weights(tmp_path / "again") == weights(tmp_path / "timed")
    assert results(tmp_path / "again") == results(tmp_path / "timed")


@pytest.mark.slow
def test_two_ranks_keep_to_one_timed_schedule(train, tmp_path):
    on_ranks(2, *train.asked, "train.max_time=1s", "run.dir=two", cwd=tmp_path)
    train("train.max_time=1s", "train.schedule_from=two/summary.json", "run.dir=one")
    one, two = tmp_path / "one", tmp_path / "two"
    assert series(one, "train/lr") == series(two, "train/lr")
    assert series(one, "train/loss") == pytest.approx(series(two, "train/loss"), rel=1e-2)


def test_only_a_timed_run_has_a_schedule_to_repeat(train, trained):
    told = train("train.max_time=1s", "train.schedule_from=run", fails=True).err
    assert "is not a finished run with a train.max_time" in told
    assert "repeats a timed run" in train("train.schedule_from=run", fails=True).err


@pytest.mark.parametrize("budget", ["steps=6", "epochs=0.2", "max_time=0.001s"])
@pytest.mark.slow
def test_a_finished_run_is_extended_in_its_own_folder(train, tmp_path, budget):
    train(f"train.{budget}")
    (run,) = tmp_path.glob("runs/*")
    record, before, model = (run / "run.json").read_text(), results(run), weights(run)
    first = summary(run)

    train(f"train.{budget}", "train.extend_to=20", "train.stop_after=15")
    assert (weights(run), summary(run)) == (model, first)
    train(f"train.{budget}", "train.extend_to=20")
    assert list(tmp_path.glob("runs/*")) == [run] and (run / "run.json").read_text() == record
    assert weights(run) != model and results(run)[: len(before)] == before
    assert (summary(run)["steps"], summary(run)["extended_from"]) == (20, [first["steps"]])
    rates = [rate for step, rate in series(run, "train/lr").items() if step > first["steps"]]
    assert len(rates) == 20 - first["steps"] and rates[-1] < max(rates) / 5

    for again in ([], ["train.extend_to=20"]):
        assert "already finished" in train(f"train.{budget}", *again).err
    assert "20 steps already" in train(f"train.{budget}", "train.extend_to=12", fails=True).err


@pytest.mark.slow
def test_an_extension_is_the_same_whenever_it_is_asked_for(train, trained, tmp_path):
    train("train.steps=6", "train.extend_to=12", "run.dir=run")
    train("train.steps=6", "train.extend_to=12", "run.dir=at_once")
    assert weights(trained) == weights(tmp_path / "at_once")


@pytest.mark.slow
def test_an_unfinished_extension_is_told_of_and_can_be_shortened(train, trained):
    asked = ["train.steps=6", "run.dir=run"]
    train(*asked, "train.extend_to=900", "train.stop_after=8")
    assert "stopped at step 8. To finish it, add train.extend_to=900" in train(*asked).err
    train(*asked, "train.extend_to=10")
    assert (summary(trained)["steps"], summary(trained)["extended_from"]) == (10, [6])


@pytest.mark.slow
def test_an_extension_that_was_killed_before_its_summary_is_exported_again(train, trained):
    earlier = (trained / "summary.json").read_text()
    train("train.steps=6", "run.dir=run", "train.extend_to=9")
    (trained / "summary.json").write_text(earlier)
    train("train.steps=6", "run.dir=run")
    assert summary(trained)["steps"] == 9


@pytest.mark.slow
def test_a_forecast_leaves_out_what_the_process_held_before(train):
    def megabytes():
        shown = train("train.steps=2", "train.dry_run=true").out
        return int(re.search(r"Memory +([\d,]+) MB", shown)[1].replace(",", ""))

    before = megabytes()
    with mmap.mmap(-1, 400_000_000) as held:
        held[:: mmap.PAGESIZE] = bytes(len(held[:: mmap.PAGESIZE]))
    assert megabytes() < before + 100


def test_extending_needs_a_checkpoint_and_leaves_the_model_without_one(train, trained):
    model = weights(trained)
    (trained / "checkpoints").rename(trained / "elsewhere")
    told = train("train.steps=6", "train.extend_to=9", "run.dir=run", fails=True).err
    assert "no checkpoint left" in told and weights(trained) == model


@pytest.mark.slow
def test_a_killed_extension_keeps_the_earlier_model(train, trained, tmp_path):
    model, asked = weights(trained), ["train.steps=6", "train.extend_to=9999", "run.dir=run"]
    with Job([*train.asked, *asked, "train.save_every=10"], tmp_path) as job:
        assert job.wait_until(lambda: (trained / "checkpoints/step-30").exists())
        job.send(signal.SIGKILL)
    assert weights(trained) == model and summary(trained)["steps"] == 6
    assert "Resuming from step" in train(*asked, "train.stop_after=1").err


@pytest.mark.slow
def test_compare_gives_each_entry_the_tokens_of_its_epochs(pretrain, train, tmp_path):
    entries = "experiments=[ngram,ngram train.batch_size=3]"
    pretrain("compare", *train.asked[1:], entries, "seeds=[0]", "train.epochs=1", "run.dir=out")
    whole, halved = json.loads((tmp_path / "out/results.json").read_text())
    assert halved["tokens"] == pytest.approx(whole["tokens"], rel=0.03)
    assert halved["steps"] > 1.9 * whole["steps"]


def test_a_dry_run_forecasts_and_writes_nothing(train, trained, tmp_path):
    shown = train("train.steps=6", "train.dry_run=true").out
    assert f"6 steps, {summary(trained)['tokens']:,}"[:-3] in shown
    assert all(word in shown for word in ("Time", "Memory", "Disk"))
    assert list(tmp_path.iterdir()) == [trained]
