"""Signals, deaths and a full disk, in real processes."""

import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from ranks import Job

from pretrain.commands import train
from pretrain.data.dataset import StepStream
from pretrain.training.trainer import Trainer
from tests.support import metrics, on_ranks, results, story, weights

pytestmark = pytest.mark.slow

ENDLESS = ["train.steps=100000", "train.save_every=5", "run.dir=run"]


@pytest.fixture
def started(small, tmp_path):
    """A job that has saved a checkpoint and is training."""
    jobs = []

    def start(*settings, **options):
        jobs.append(Job(["train", *small, *ENDLESS, *settings], tmp_path, **options))
        assert jobs[-1].wait_until(lambda: list(tmp_path.glob("run/checkpoints/step-*")))
        return jobs[-1]

    yield start
    for job in jobs:
        job.send(signal.SIGKILL)


def newest_step(folder):
    return max(int(path.name[5:]) for path in folder.glob("run/checkpoints/step-*"))


def assert_resumes(pretrain, small, folder):
    step = newest_step(folder)
    told = pretrain("train", *small, *ENDLESS, f"train.stop_after={step + 1}").err
    assert f"Resuming from step {step}" in told and "damaged" not in told
    assert [row["step"] for row in metrics(folder / "run")] == list(range(step + 2))


def at_step(step, action):
    """To be run in a job's process before it starts."""
    take = Trainer.step

    def take_and_act(self, batch, **options):
        if batch.step == step:
            action(self)
        return take(self, batch, **options)

    Trainer.step = take_and_act


def signal_own_group(number, rank, trainer):
    if trainer.accelerator.process_index == rank:
        os.killpg(0, number)


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_to_one_rank_saves_at_the_next_boundary_on_all(small, tmp_path, number, ranks):
    asked = ["train", *small, "train.steps=12", "train.log_every=4", "model.dropout=0.1"]
    on_ranks(ranks, *asked, "run.dir=whole", cwd=tmp_path)
    before = partial(at_step, 5, partial(signal_own_group, number, ranks - 1))
    with Job([*asked, "run.dir=run", "train.workers=2"], tmp_path, ranks, before=before) as job:
        assert job.wait() == [128 + number] * ranks, job.output
    assert "Stopped at step 6 of 12, and saved" in job.output and "Traceback" not in job.output
    assert "Resuming from step 6" in on_ranks(ranks, *asked, "run.dir=run", cwd=tmp_path)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert results(tmp_path / "run") == results(tmp_path / "whole")


def test_a_live_folder_keeps_a_second_job_out_and_orphaned_workers_do_not(
    started, pretrain, small, tmp_path
):
    job = started("train.workers=1")
    assert "Another job is running" in pretrain("train", *small, *ENDLESS, fails=True).err
    workers = psutil.Process(job.processes[0].pid).children()
    for worker in workers:
        worker.suspend()
    try:
        job.processes[0].kill()
        psutil.wait_procs([psutil.Process(job.processes[0].pid)] if job.running else [], 5)
        assert_resumes(pretrain, small, tmp_path)
    finally:
        for worker in workers:
            worker.kill()


def test_a_rank_that_outlives_its_launcher_saves_and_leaves(small, tmp_path):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "-m", "pretrain"]
    with subprocess.Popen(
        [*command, "train", *small, *ENDLESS, "wandb.mode=disabled"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as launcher:
        assert any(line.startswith("step 5/") for line in launcher.stderr)
        (rank,) = psutil.Process(launcher.pid).children()
        launcher.kill()
        launcher.wait()
    _, alive = psutil.wait_procs([rank], 20)
    stayed = alive and rank.status() != psutil.STATUS_ZOMBIE
    if stayed:
        rank.kill()
    assert not stayed and newest_step(tmp_path) == metrics(tmp_path / "run")[-1]["step"]


def test_a_dead_rank_ends_the_others(started, pretrain, small, tmp_path):
    job = started(ranks=2)
    job.send(signal.SIGKILL, rank=1)
    assert job.wait(30) == [1, -signal.SIGKILL]
    assert "Another rank has died" in job.output and "Traceback" not in job.output
    assert_resumes(pretrain, small, tmp_path)


def test_a_frozen_rank_ends_the_others_in_time(started):
    job = started("train.timeout_seconds=4", ranks=2)
    job.send(signal.SIGSTOP, rank=1)
    assert job.wait_until(lambda: job.processes[0].exitcode == 1, seconds=40), job.output
    assert "train.timeout_seconds" in job.output


def test_a_dead_loader_worker_is_named(started, pretrain, small, tmp_path):
    job = started("train.workers=2")
    psutil.Process(job.processes[0].pid).children()[-1].kill()
    assert job.wait(30) == [1], job.output
    assert "A loader worker died" in job.output
    assert_resumes(pretrain, small, tmp_path)


def read_for_ever():
    StepStream.__iter__ = lambda _: iter(signal.pause, 0)


def test_a_silent_loader_worker_is_named(small, tmp_path):
    asked = ["train", *small, "train.workers=1", "train.timeout_seconds=2"]
    with Job(asked, tmp_path, before=read_for_ever) as job:
        assert job.wait(60) == [1], job.output
    assert "A loader worker gave no batch" in job.output


def allow_few_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def test_a_step_of_many_micro_batches_needs_few_file_descriptors(small, tmp_path):
    asked = ["train.batch_size=2048", "train.workers=1", "train.steps=2", "run.dir=run"]
    on_ranks(1, "train", *small, *asked, cwd=tmp_path, before=allow_few_open_files)
    assert [row["step"] for row in metrics(tmp_path / "run")] == [0, 1, 2]


def fill_the_disk(_):
    """No file can now grow past the size of the logs."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def spoil_a_weight(trainer):
    next(trainer.model.parameters()).data.fill_(torch.nan)


def ask_for_too_much_memory(_):
    torch.empty(1 << 60, dtype=torch.uint8)


def run_out_of_gpu_memory(_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (fill_the_disk, "The disk is full"),
        (spoil_a_weight, "not finite at step 7"),
        (ask_for_too_much_memory, "train.micro_batch_size"),
        (run_out_of_gpu_memory, "train.micro_batch_size"),
    ],
)
def test_a_fault_is_named_and_spares_the_last_checkpoint(pretrain, small, tmp_path, fault, message):
    asked = ["train", *small, *ENDLESS, "train.keep_checkpoints=1"]
    with Job(asked, tmp_path, before=partial(at_step, 7, fault)) as job:
        assert job.wait(30) == [1], job.output
    assert message in job.output and "Traceback" not in job.output
    assert [path.name for path in tmp_path.glob("run/checkpoints/*")] == ["step-5"]
    assert_resumes(pretrain, small, tmp_path)


def enter_own_folder():
    os.chdir(os.environ["RANK"])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([story(30), story(30, seed=1)], "differ in the training text"),
        ([story(30), "\n \n"], "Rank 1 could not start: data.train: text.txt holds no text"),
        (["", ""], "text.txt holds no text"),
        ([None, None], "nothing matches text.txt"),
    ],
    ids=["different", "blank", "empty", "missing"],
)
def test_ranks_with_bad_or_different_text_all_end(small, tmp_path, texts, message):
    for rank, text in enumerate(texts):
        Path(tmp_path, str(rank)).mkdir()
        if text is not None:
            (tmp_path / f"{rank}/text.txt").write_text(text)
    with Job(["train", *small, "data.train=text.txt"], tmp_path, 2, before=enter_own_folder) as job:
        assert job.wait(60) == [1, 1], job.output
    assert message in job.output and "Traceback" not in job.output


def die_while_preparing():
    if os.environ["RANK"] == "1":
        train.prepared = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def test_a_rank_that_dies_while_preparing_is_not_waited_for(small, tmp_path):
    asked = ["train", *small, "train.timeout_seconds=2"]
    with Job(asked, tmp_path, 2, before=die_while_preparing) as job:
        assert job.wait(30) == [1, -signal.SIGKILL]
    assert "Rank 1 died while preparing" in job.output
