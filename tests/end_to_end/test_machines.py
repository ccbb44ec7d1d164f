"""Pauses, ranks that differ, CPU quotas, and a system without Unix's modules."""

import os
import signal
import sys
import time

import pytest

from pretrain.cache.workers import usable_cores
from tests.support import Job, run, story, summary
from tests.tasks.support import task_folder

AS_ON_WINDOWS = """
import multiprocessing, os, sys
import torch, transformers.models.bert.modeling_bert  # on Linux, these need what is taken away
sys.modules["resource"] = sys.modules["fcntl"] = None
for name in [name for name in sys.modules if name.startswith("filelock")]:
    del sys.modules[name]
del os.fork, os.sched_getaffinity
for method in ("fork", "forkserver"):
    del multiprocessing.context._concrete_contexts[method]
multiprocessing.get_all_start_methods = lambda: ["spawn"]
import pretrain
pretrain.run("train", *sys.argv[1:], "train.dry_run=true")
pretrain.run("train", *sys.argv[1:])
"""


@pytest.mark.slow
def test_the_main_job_runs_without_resource_fcntl_or_fork(small, tmp_path):
    (tmp_path / "text").mkdir()
    for seed in range(2):  # enough for worker processes
        (tmp_path / f"text/{seed}.txt").write_text(story(3500, seed))
    asked = ["+experiment=ngram", *small, "data.train=text", "data.workers=2", "run.dir=run"]
    env = {"WANDB_MODE": "disabled", "PRETRAIN_CACHE": str(tmp_path / "cache")}
    run(sys.executable, "-c", AS_ON_WINDOWS, *asked, "train.eval_rows=8", cwd=tmp_path, env=env)
    assert summary(tmp_path / "run")["steps"] == 6


def test_workers_follow_a_containers_quota(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert usable_cores() == 1


def suspend_in_step_3():
    from pretrain.training.trainer import Trainer

    step = Trainer.step

    def suspended(trainer, batch, **options):
        if batch.step == 3:
            print("Suspending", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return step(trainer, batch, **options)

    Trainer.step, clock = suspended, time.perf_counter
    # However slow the machine is, an hour has passed when the run wakes.
    signal.signal(signal.SIGCONT, lambda *_: setattr(time, "perf_counter", lambda: clock() + 3600))


@pytest.mark.slow
def test_a_pause_is_not_training_time(small, tmp_path):
    with Job(["train", *small, "run.dir=run"], tmp_path, before=suspend_in_step_3) as job:
        assert job.wait_until(lambda: "Suspending" in job.output), job.output
        while job.running and not (tmp_path / "run/summary.json").exists():
            job.send(signal.SIGCONT)
            time.sleep(0.05)
    assert summary(tmp_path / "run")["training_seconds"] < 1800


def own_micro_batch():
    sys.argv.append(f"train.micro_batch_size={(64, 8)[int(os.environ['RANK'])]}")


@pytest.mark.slow
def test_ranks_with_different_micro_batches_give_the_right_loss(pretrain, small, tmp_path):
    asked = ["train", *small, "data.validation_share=0.3"]
    with Job([*asked, "run.dir=two"], tmp_path, 2, before=own_micro_batch) as job:
        assert job.wait() == [0, 0], job.output
    pretrain(*asked, "run.dir=one")
    one, two = (summary(tmp_path / name) for name in ("one", "two"))
    assert one["eval_targets"] == two["eval_targets"]
    assert one["eval_loss"] == pytest.approx(two["eval_loss"], abs=1e-3)


def fail_in_the_baseline():
    if os.environ["RANK"] == "1":
        from pretrain.tasks import model

        model.with_random_weights = lambda *_: 1 / 0


@pytest.mark.slow
def test_one_ranks_failure_in_a_baseline_ends_all_and_keeps_the_model(trained, tmp_path):
    task = task_folder(tmp_path / "task")
    asked = [
        "finetune",
        "model.from_pretrained=run",
        f"task.train={task}/train.jsonl",
        "train.steps=2",
    ]
    with Job([*asked, "run.dir=tuned"], tmp_path, 2, before=fail_in_the_baseline) as job:
        assert job.wait() == [1, 1], job.output
    assert "accuracy" in summary(tmp_path / "tuned") and (tmp_path / "tuned/model").exists()
