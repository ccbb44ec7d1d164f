"""The GPU path against the stock model. `scripts/gpu_check.sh` runs these."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device

from pretrain import run as run_in_process
from pretrain.config.train import LoopSettings
from pretrain.data.buffer import MicroBatches
from pretrain.data.dataset import RankBatch
from pretrain.data.shapes import StaticShapes
from pretrain.metrics import Totals
from pretrain.model.attention import Kernels
from pretrain.objectives.model import MaskedLM
from pretrain.training.build import pretrainer
from tests.model.support import as_batch, rows_of, stock_model, unpacked
from tests.support import PAIRS, Job, on_ranks, run_pretrain, series, summary

PACKED = [[3, 50, 60], [126], [1, 4]]
KERNELS = {
    "dense": Kernels(),
    "varlen": Kernels(by_document=True),
    "compiled": Kernels(compile=True, fast_math=True, static_shapes=True, on_gpu=True),
    "recomputed": Kernels(recompute=True),
}


@pytest.fixture(autouse=True)
def gpu(pytestconfig):
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("needs a GPU: run scripts/gpu_check.sh")
    AcceleratorState._reset_state(True)


def gradient(model, loss):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, [*model.parameters()])])


@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [("dense", torch.float32, 1e-4), ("dense", torch.float16, 0.01)]
    + [(kernel, torch.bfloat16, 0.05) for kernel in KERNELS],
)
def test_loss_and_gradients_are_the_stock_models(kernel, dtype, tolerance):
    torch.set_float32_matmul_precision("highest")
    hf_model, rows = stock_model(128, layers=3, width=128).cuda(), rows_of(PACKED, 128)
    expected = hf_model(**send_to_device(unpacked(rows), "cuda")).loss
    model = MaskedLM(hf_model)
    model.use(KERNELS[kernel])
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        (batch,) = StaticShapes.fitting([[as_batch(rows)]]).padded([as_batch(rows)])
        loss = model(send_to_device(batch, "cuda"))["loss"] / np.sum(rows["labels"] != -100)
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance / 5)
    ours, theirs = gradient(hf_model, loss), gradient(hf_model, expected)
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_a_step_never_waits_for_the_gpu():
    settings = LoopSettings(
        steps=9, batch_size=3, learning_rate=1e-3, warmup_share=0, decay_share=0, cuda_graphs=False
    )
    trainer = pretrainer(MaskedLM(stock_model(128, width=128)), settings, 0)
    batch = as_batch(rows_of(PACKED, 128))
    own = RankBatch(
        1, MicroBatches.of([batch]).pin_memory(), Totals(targets=len(batch["mlm/labels"]))
    )
    first = trainer.step(own)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = trainer.step(own)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    before, after = trainer.read([first, second])
    assert after.loss < before.loss


@pytest.mark.parametrize(("precision", "attention"), [("bf16", "varlen"), ("fp16", "dense")])
def test_a_run_learns_across_a_resume(small, tmp_path, precision, attention):
    asked = ["train", *small, "+experiment=spanbert", "model.width=128", "train.steps=400"]
    asked += [f"train.attention={attention}"]
    asked += [
        f"train.precision={precision}",
        "train.workers=1",
        "run.dir=run",
        "wandb.mode=disabled",
    ]
    assert f"cuda, {precision}" in run_pretrain(*asked, "train.stop_after=50", cwd=tmp_path).out
    run_pretrain(*asked, cwd=tmp_path)
    assert summary(tmp_path / "run")["eval_loss"] < summary(tmp_path / "run")["unigram_loss"] - 0.5


def assert_same_losses(one, other, tolerance):
    assert series(one, "train/loss") == pytest.approx(series(other, "train/loss"), rel=tolerance)
    assert summary(one)["tokens"] == summary(other)["tokens"]


@pytest.mark.parametrize(
    "settings",
    [
        "model.dropout=0.1 train.micro_batch_size=4",
        "recipe=classic masking=decaying",
        "model.architecture=modernbert",
        *(f"+experiment={name}" for name in ("bert", "spanbert", "xlnet", "unilm", "mass")),
    ],
)
def test_cuda_graphs_train_as_single_kernels_do(pretrain, small, tmp_path, monkeypatch, settings):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    asked = ["train", *small, *settings.split(), "train.steps=30", "train.precision=fp32"]
    pretrain(*asked, "run.dir=graphs")
    assert len(replays) > 20
    if "dropout" in settings:  # which is seeded once a step for a graph
        monkeypatch.setattr("pretrain.training.cuda_graphs._MOST_GRAPHS", 0)
    else:
        asked.append("train.cuda_graphs=false")
    pretrain(*asked, "run.dir=kernels")
    assert_same_losses(tmp_path / "graphs", tmp_path / "kernels", 1e-3)


def test_a_killed_run_resumes_to_the_same_losses(pretrain, small, tmp_path):
    asked = ["train", *small, "train.steps=300", "train.save_every=50", "train.precision=fp32"]
    asked += ["train.log_every=50", "model.dropout=0.1"]
    with Job([*asked, "run.dir=killed"], tmp_path) as job:
        assert job.wait_until(lambda: list(tmp_path.glob("killed/checkpoints/step-*")))
        job.send(signal.SIGKILL)
    assert "Resuming from step" in pretrain(*asked, "run.dir=killed").err
    pretrain(*asked, "run.dir=whole")
    assert_same_losses(tmp_path / "killed", tmp_path / "whole", 0.01)


def share_one_gpu():
    """NCCL wants a device for each rank, and gloo does not."""
    if torch.cuda.device_count() == 1:
        os.environ["PRETRAIN_BACKEND"] = "gloo"


def test_two_ranks_train_as_one_does(pretrain, small, tmp_path):
    asked = ["train", *small, "train.steps=20", "train.precision=fp32", "train.micro_batch_size=2"]
    output = on_ranks(2, *asked, "run.dir=two", cwd=tmp_path, before=share_one_gpu)
    assert "2 processes on cuda" in output
    pretrain(*asked, "run.dir=one")
    assert_same_losses(tmp_path / "one", tmp_path / "two", 1e-3)


@pytest.mark.parametrize("settings", ["+experiment=spanbert", "+experiment=unilm"])
def test_the_gpu_preset_trains_as_the_plain_step_does(pretrain, small, tmp_path, settings):
    asked = ["train", *small, settings, "train.steps=30"]
    pretrain(*asked, "+hardware=gpu", "run.dir=preset")
    pretrain(*asked, "train.cuda_graphs=false", "train.precision=fp32", "run.dir=plain")
    assert_same_losses(tmp_path / "preset", tmp_path / "plain", 0.03)


def test_a_timed_run_keeps_to_its_forecast_and_is_extended(small, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    asked = ["train", *(each for each in small if "train." not in each[:6]), "train.max_time=8s"]
    asked += ["model=base", "model.layers=2", "model.width=768", f"run.dir={tmp_path}/run"]
    forecast = run_in_process(*asked, "train.dry_run=true")
    torch.cuda.reset_peak_memory_stats()
    timed = run_in_process(*asked)
    assert torch.cuda.max_memory_reserved() == pytest.approx(forecast["peak_memory_bytes"], 0.25)
    assert series(tmp_path / "run", "train/lr")[timed["steps"]] == 0
    end = timed["steps"] + 20
    assert run_in_process(*asked, f"train.extend_to={end}")["steps"] == end


def test_a_sweep_takes_each_precision_in_turn(pretrain, small, tmp_path):
    shown = pretrain("train", "-m", *small, "train.precision=bf16,fp16,fp32").out
    assert all(f"cuda, {name}" in shown for name in ("bf16", "fp16", "float32"))
    first, *others = (summary(each)["eval_loss"] for each in tmp_path.glob("runs/ngram-*"))
    assert others == pytest.approx([first] * 2, abs=0.1)


def test_the_other_commands_run(pretrain, trained, small, tmp_path):
    rows = (f"The {worker} {work}.,{worker[0]}\n" for worker, work in PAIRS.items())
    (tmp_path / "task.csv").write_text("text,label\n" + "".join(rows) * 30)
    model, task = f"model.from_pretrained={trained}", "task.train=task.csv"
    pretrain("finetune", model, task, "train.epochs=20", "train.learning_rate=3e-3", "run.dir=task")
    assert summary(tmp_path / "task")["accuracy"] == 1
    pretrain("predict", "model.from_pretrained=task", "input=task.csv", "output=out.jsonl")
    found = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert all(str(each["prediction"]) == each["label"] for each in found) and len(found) == 240
    pretrain("evaluate", model)
    pretrain("compare", *small, "experiments=[ngram,span]", "seeds=[0]", "jobs=2", task)
