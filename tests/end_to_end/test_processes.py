"""Two real ranks, started as the docs say."""

import pytest

from tests.support import launch_two, series, summary


def assert_same_run(one, two):
    assert (summary(one)["world_size"], summary(two)["world_size"]) == (1, 2)
    for name in ("train/loss", "train/grad_norm", "eval/loss"):
        assert series(two, name) == pytest.approx(series(one, name), abs=1e-4), name
    for name in ("train/lr", "train/mask_rate", "train/tokens"):
        assert series(two, name) == series(one, name), name
    assert summary(two)["eval_targets"] == summary(one)["eval_targets"]


def test_two_processes_log_the_losses_of_one(pretrain, small, tmp_path):
    # Five rows: one rank accumulates two micro-batches while the other has one.
    settings = [
        *small,
        "model.width=128",
        "train.steps=20",
        "train.batch_size=5",
        "model.dropout=0",
    ]
    pretrain("train", *settings, "run.dir=one")
    launch_two(
        "train",
        *settings,
        "train.micro_batch_size=2",
        cwd=tmp_path,
        env={"WANDB_MODE": "offline", "PRETRAIN_CACHE": str(tmp_path / "cold cache")},
    )
    (two,) = (tmp_path / "runs").iterdir()
    assert list(series(two, "train/loss")) == list(range(1, 21))
    assert_same_run(tmp_path / "one", two)
    assert len(list(two.glob("wandb/offline-run-*"))) == 1


def test_a_rank_with_no_rows_keeps_up_after_resuming_from_one_process(pretrain, small, tmp_path):
    (tmp_path / "row.txt").write_text("the baker")
    settings = [*small, "train.batch_size=1", "data.max_length=6", "data.validation=row.txt"]
    pretrain("train", *settings, "run.dir=one")
    assert 0 in series(tmp_path / "one", "train/mask_rate").values()
    pretrain("train", *settings, "run.dir=two", "train.stop_after=2")
    launch_two("train", *settings, "run.dir=two", "train.workers=1", cwd=tmp_path)
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_a_refusal_by_rank_0_ends_both_ranks(small, tmp_path):
    (tmp_path / "mine/model").mkdir(parents=True)
    outcome = launch_two("train", *small, "run.dir=mine", cwd=tmp_path, fails=True)
    assert "mine is not a run folder" in outcome.err
