"""Several real ranks."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import chaos
import pytest
from filelock import FileLock
from ranks import Job, free_port

from tests.support import ROOT, launch_two, on_ranks, series, story, summary

pytestmark = pytest.mark.slow


def assert_same_run(one, two, ranks=2):
    assert (summary(one)["world_size"], summary(two)["world_size"]) == (1, ranks)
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
    on_ranks(2, "train", *settings, "run.dir=two", "train.workers=1", cwd=tmp_path)
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_a_refusal_by_rank_0_ends_both_ranks(small, tmp_path):
    (tmp_path / "mine/model").mkdir(parents=True)
    with Job(["train", *small, "run.dir=mine"], tmp_path, 2) as job:
        assert job.wait() == [1, 1], job.output
    assert "mine is not a folder of train" in job.output


def test_a_run_goes_from_1_process_to_2_to_3_across_an_epochs_end(pretrain, small, tmp_path):
    settings = ["train", *small, "train.batch_size=20", "train.steps=15"]
    shown = pretrain(*settings, "run.dir=one").out
    assert 1.5 < float(re.search(r"\(([\d.]+) epochs", shown)[1]) < 3
    pretrain(*settings, "run.dir=many", "train.stop_after=4")
    on_ranks(2, *settings, "run.dir=many", "train.stop_after=9", "train.workers=2", cwd=tmp_path)
    told = on_ranks(3, *settings, "run.dir=many", "train.micro_batch_size=3", cwd=tmp_path)
    assert "Resuming from step 9" in told
    assert_same_run(tmp_path / "one", tmp_path / "many", ranks=3)


def two_machines(folder, caches, arguments):
    """Each machine's launcher, started as docs/scaling.md says."""
    port = free_port()
    return [
        subprocess.Popen(
            [
                *("env", f"PRETRAIN_CACHE={folder / cache}", "WANDB_MODE=offline"),
                *(sys.executable, "-m", "accelerate.commands.launch"),
                f"--config_file={ROOT}/conf/accelerate/multi_node.yaml",
                *("--num_machines=2", "--num_processes=2", f"--machine_rank={machine}"),
                *("--main_process_ip=127.0.0.1", f"--main_process_port={port}"),
                *("-m", "pretrain", "train", *arguments),
            ],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for machine, cache in enumerate(caches)
    ]


def test_two_machines_train_one_run(pretrain, small, tmp_path):
    launchers = two_machines(tmp_path, ["a", "b"], small)
    pretrain("train", *small, "run.dir=one")
    for launcher in launchers:
        output = launcher.communicate(timeout=300)[0]
        assert launcher.returncode == 0, output
    (two,) = (tmp_path / "runs").iterdir()
    assert_same_run(tmp_path / "one", two)
    assert len(list(two.glob("wandb/offline-run-*"))) == 1


def as_a_machine(caches):
    cache = os.path.realpath(caches[int(os.environ["RANK"])])
    os.environ.update(PRETRAIN_CACHE=cache, LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")


def test_a_machine_is_waited_for_however_long_it_prepares(pretrain, small, tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "reference"))
    pretrain("train", *small, "run.dir=one")
    (entry,) = tmp_path.glob("reference/tokens/*/")
    with ExitStack() as stack:
        jobs = {}
        for caches in (["shared", "shared"], ["own", "other"]):
            lock = stack.enter_context(
                FileLock(tmp_path / caches[0] / "tokens" / f"{entry.name}.lock")
            )
            asked = ["train", *small, "train.timeout_seconds=8", f"run.dir=run-{caches[0]}"]
            job = Job(asked, tmp_path, 2, before=partial(as_a_machine, caches))
            jobs[caches[0]] = lock, stack.enter_context(job)
        for name, (lock, job) in jobs.items():
            # This is said after 10 seconds, which is more than a step is allowed.
            assert job.wait_until(lambda j=job: "Waiting for another" in j.output), job.output
            lock.release()
            assert job.wait() == [0, 0], job.output
            assert_same_run(tmp_path / "one", tmp_path / f"run-{name}")


def test_a_short_chaos_run_ends_bit_identical(tmp_path, monkeypatch, capsys):
    (tmp_path / "text.txt").write_text(story(800))
    asked = [f"data.train={tmp_path}/text.txt", "train.steps=20", "--kills=4"]
    monkeypatch.setattr(sys, "argv", ["chaos.py", *asked])
    with pytest.raises(SystemExit, match="False"):
        chaos.main()
    printed = capsys.readouterr().out
    assert len(re.findall(r"4 kills .*: (\d) of \1 runs ended bit-identical", printed)) == 2
