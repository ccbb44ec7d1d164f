"""Which device a job runs on, and the launches that would quietly not use it."""

import logging
import os
from pathlib import Path

import torch

from pretrain.cache.workers import usable_cores
from pretrain.errors import require, require_choice
from pretrain.runtime.signals import has_launcher

_DEVICES = Path("/dev")
_SHARDED = {"FSDP": "FSDP", "DEEPSPEED": "DeepSpeed", "MEGATRON_LM": "Megatron-LM"}

logger = logging.getLogger(__name__)


def has_gpu() -> bool:
    return torch.cuda.is_available() and not _flag("ACCELERATE_USE_CPU")


def limit_threads() -> None:
    """Keep torch within a container's CPU quota. By itself, it counts the machine's cores."""
    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


def gpu_backend() -> str | None:
    """Return the backend that was asked for, or None for NCCL. Only gloo can share a GPU."""
    if backend := os.environ.get("PRETRAIN_BACKEND", "").lower():
        require_choice("PRETRAIN_BACKEND", backend, ("nccl", "gloo"))
    return backend if backend and has_gpu() and "LOCAL_RANK" in os.environ else None


def check_launch() -> None:
    for variable, name in _SHARDED.items():
        require(
            not _flag(f"ACCELERATE_USE_{variable}"),
            f"This launch asks for {name}, which pretrain does not support: each rank holds the "
            "whole model. Launch with a file from conf/accelerate/.",
        )
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if has_gpu():
        count = torch.cuda.device_count()
        require(
            ranks <= count or gpu_backend() == "gloo",
            f"{ranks} ranks were launched on a machine with {count} GPU{'s' * (count > 1)}, and "
            f"each needs its own. Add --num_processes {count} to the launcher, for each machine.",
        )
    elif not _cpu_was_chosen():
        built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        require(
            # A scheduler keeps a job from opening the devices that it was not given.
            not any(os.access(each, os.R_OK) for each in _DEVICES.glob("nvidia[0-9]*")),
            f"This machine has an NVIDIA GPU that torch cannot use. This torch is built for "
            f"{built}; install a build for the CUDA version that nvidia-smi shows, or update the "
            "driver. To use the CPU, set CUDA_VISIBLE_DEVICES=-1.",
        )
        if ranks > 1 and has_launcher():
            logger.warning("There is no GPU, so the %d ranks of this launch use the CPU.", ranks)
        elif torch.backends.mps.is_available():
            logger.info("Apple's GPU (MPS) is not supported, so this job uses the CPU.")


def _cpu_was_chosen() -> bool:
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    return first_visible in ("", "-1", "NoDevFiles") or _flag("ACCELERATE_USE_CPU")


def _flag(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("true", "1")
