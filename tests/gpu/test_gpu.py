"""The GPU path against the stock model. `scripts/gpu_check.sh` runs these."""

import numpy as np
import pytest
import torch
from accelerate.utils import send_to_device

from pretrain.data.buffer import MicroBatches
from pretrain.data.dataset import RankBatch
from pretrain.metrics import Totals
from pretrain.model.attention import Kernels
from pretrain.objectives.model import MaskedLM
from pretrain.settings.train import LoopSettings
from pretrain.training.build import pretrainer
from tests.model.support import as_batch, rows_of, stock_model, unpacked
from tests.support import run_pretrain, summary

PACKED = [[3, 50, 60], [126], [1, 4]]
KERNELS = {
    "dense": Kernels(),
    "varlen": Kernels(by_document=True),
    "compiled": Kernels(compile=True),
    "recomputed": Kernels(recompute=True),
}


@pytest.fixture(autouse=True)
def gpu(pytestconfig):
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("needs a GPU: run scripts/gpu_check.sh")


def gradient(model, loss):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, [*model.parameters()])])


@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [("dense", torch.float32, 1e-4), ("dense", torch.float16, 0.01)]
    + [(kernel, torch.bfloat16, 0.05) for kernel in KERNELS],
)
def test_loss_and_gradients_are_the_stock_models(kernel, dtype, tolerance):
    torch.set_float32_matmul_precision("highest")
    stock, rows = stock_model(128, layers=3, width=128).cuda(), rows_of(PACKED, 128)
    expected = stock(**send_to_device(unpacked(rows), "cuda")).loss
    model = MaskedLM(stock)
    model.use(KERNELS[kernel])
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        loss = model(send_to_device(as_batch(rows), "cuda"))["loss"] / np.sum(
            rows["labels"] != -100
        )
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance / 5)
    ours, theirs = gradient(stock, loss), gradient(stock, expected)
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_a_step_never_waits_for_the_gpu():
    settings = LoopSettings(
        steps=9, batch_size=3, learning_rate=1e-3, warmup_share=0, decay_share=0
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
