import os
import warnings
from functools import partial

import pytest
import torch
from torch.distributed import DistBackendError

from pretrain.errors import explain_fault
from pretrain.runtime import devices, signals
from tests.support import on_ranks


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Gives this machine device files, and makes torch count some GPUs."""

    def equip(files=(), gpus=0, **environment):
        for name in files:
            (tmp_path / name).touch()
        monkeypatch.setattr(devices, "_DEVICES", tmp_path)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    return equip


def test_a_gpu_that_torch_cannot_use_is_refused(pretrain, small, machine, tmp_path):
    machine(["nvidia0", "nvidiactl"])
    told = pretrain("train", *small, fails=True).err
    assert "GPU that torch cannot use" in told and "CUDA_VISIBLE_DEVICES=-1" in told
    assert not (tmp_path / "runs").exists()
    assert "cannot use" in pretrain("compare", *small, "experiments=[bert]", fails=True).err


@pytest.mark.parametrize(
    ("files", "environment"),
    [
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "-1"}),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": ""}),
        (["nvidia0"], {"ACCELERATE_USE_CPU": "True"}),
        (["nvidiactl"], {}),
    ],
)
def test_the_cpu_is_used_when_chosen_or_alone(pretrain, small, machine, files, environment):
    machine(files, **environment)
    assert "1 process on cpu" in pretrain("train", *small).out


def test_more_ranks_than_gpus_are_refused(pretrain, small, machine):
    machine(gpus=1, LOCAL_WORLD_SIZE="2")
    assert "--num_processes 1" in pretrain("train", *small, fails=True).err


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_a_launch_that_shards_the_model_is_refused(pretrain, small, machine, name):
    machine(**{f"ACCELERATE_USE_{name.upper()}": "true"})
    assert f"{name}, which pretrain does not support" in pretrain("train", *small, fails=True).err


def test_an_unused_apple_gpu_is_mentioned(pretrain, small, machine, monkeypatch):
    machine()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "(MPS) is not supported" in pretrain("train", *small).err


def launched_for_gpus(empty):
    warnings.simplefilter("always", FutureWarning)
    devices._DEVICES, signals._FIRST_PARENT = empty, os.getppid()
    del os.environ["CUDA_VISIBLE_DEVICES"]
    os.environ["ACCELERATE_MIXED_PRECISION"] = "no"
    torch.cuda.is_available = lambda: False


@pytest.mark.slow
def test_ranks_without_gpus_get_that_warning_and_no_other(small, tmp_path):
    output = on_ranks(2, "train", *small, cwd=tmp_path, before=partial(launched_for_gpus, tmp_path))
    assert "the 2 ranks of this launch use the CPU" in output
    assert "broadcast_buffers" not in output


def test_an_nccl_error_keeps_its_cause():
    cause = "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"
    lines = ["NCCL error in: NCCLUtils.cpp:93, invalid usage", "ncclInvalidUsage:", "Last error:"]
    message = explain_fault(DistBackendError("\n".join([*lines, cause])))
    assert cause in message and "Another rank has died" not in message
