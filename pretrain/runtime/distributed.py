"""Several ranks: the rendezvous after each one's preparation, accelerate, and scoring on all."""

import atexit
import json
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, reduce
from itertools import count
from operator import add, iadd
from threading import Event, Thread
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list, gather_object
from torch import nn
from torch.distributed import DistError
from torch.distributed.rendezvous import rendezvous

from pretrain.errors import UserError, require
from pretrain.metrics import Totals
from pretrain.runtime.devices import check_launch, gpu_backend, has_gpu, limit_threads

T = TypeVar("T")
_jobs = count()  # of a multirun
Item = TypeVar("Item")
Sum = TypeVar("Sum", Totals, list[Any])

logger = logging.getLogger(__name__)


def start_accelerator(precision: str, timeout_seconds: int = 1800) -> Accelerator:
    on_gpu = has_gpu()
    if on_gpu:
        torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    if gpu_backend() == "gloo":  # or DDP would look for a GPU with the rank's own number
        os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"
    # accelerate has no way to pass the argument that replaces it.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    AcceleratorState._reset_state()  # an earlier job of this process may have had another precision
    accelerator = Accelerator(
        # Without this, processes on a machine with no GPU each believe that they are alone.
        cpu=not on_gpu,
        mixed_precision=_mixed_precision(precision, on_gpu),
        kwargs_handlers=[
            # The buffers are constants, and ranks may differ in their number of forward passes.
            DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True),
            InitProcessGroupKwargs(gpu_backend(), timeout=timedelta(seconds=timeout_seconds)),
        ],
    )
    launched = int(os.environ.get("WORLD_SIZE", "1"))
    require(
        launched == accelerator.num_processes,
        f"{launched} processes were launched, but only {accelerator.num_processes} connected. "
        "Launch with a file from conf/accelerate/.",
    )
    require(
        len(set(gather_object([accelerator.mixed_precision]))) == 1,
        "The ranks' devices or launchers choose different precisions. Set train.precision.",
    )
    limit_threads()
    return accelerator


def compute_dtype(accelerator: Accelerator) -> torch.dtype:
    halves = {"bf16": torch.bfloat16, "fp16": torch.float16}
    return halves.get(accelerator.mixed_precision, torch.float32)


def _mixed_precision(precision: str, on_gpu: bool) -> str:
    if precision == "auto":
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
        if on_gpu and precision not in ("bf16", "fp16"):
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if precision not in ("bf16", "fp16"):
        return "no"
    if not on_gpu:
        logger.warning("There is no GPU, so this run uses float32 rather than %s.", precision)
        return "no"
    return precision


def from_main_process(accelerator: Accelerator, action: Callable[[], T]) -> T:
    """Run `action` on rank 0 and give every rank its result, or its refusal."""
    outcome: T | UserError | None = None
    if accelerator.is_main_process:
        try:
            outcome = action()
        except UserError as error:
            outcome = error
    shared: T | UserError = broadcast_object_list([outcome])[0]
    if isinstance(shared, UserError):
        raise shared
    return shared


def least_of_all_ranks(own: int) -> int:
    """Return the smallest of the ranks' numbers. Every rank must call this."""
    return int(min(gather_object([own])))


@contextmanager
def leaving_on_exit() -> Iterator[None]:
    """Leave the process group when the process ends, since the jobs of a sweep share it."""
    atexit.register(_leave_process_group)
    try:
        yield
    except Exception:
        if torch.cuda.is_initialized():
            atexit.unregister(_leave_process_group)  # NCCL would wait for ranks still in a step
        raise


def _leave_process_group() -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def ranks_rendezvous(timeout_seconds: int) -> Iterator[dict[str, Any]]:
    """Prepare inside this, and fill the dict with what must be the same on every rank."""
    check_launch()  # before a long preparation
    identity: dict[str, Any] = {}
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield identity
        return
    store, rank, world_size = _rendezvous()
    topic = f"pretrain/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_jobs)}"
    try:
        with _heartbeat(store, f"{topic}/{rank}/beats"):
            yield identity
    except Exception as error:
        store.set(f"{topic}/{rank}", json.dumps({"failure": str(error)}))
        raise
    store.set(f"{topic}/{rank}", json.dumps({"identity": identity}))
    for other in range(world_size):
        require(
            _arrives(store, f"{topic}/{other}", timeout_seconds),
            f"Rank {other} died while preparing, or was silent for train.timeout_seconds.",
        )
        report = json.loads(store.get(f"{topic}/{other}"))
        require("identity" in report, f"Rank {other} could not start: {report.get('failure')}")
        theirs = report["identity"]
        different = [name for name in identity | theirs if identity.get(name) != theirs.get(name)]
        require(
            not different,
            f"Ranks {rank} and {other} differ in {', '.join(different)}. Give every machine the "
            "same files, settings and versions.",
        )


@contextmanager
def _heartbeat(store: Any, key: str) -> Iterator[None]:
    done = Event()

    def beat() -> None:
        with suppress(DistError):  # the main thread will find that out too
            while not done.wait(1):
                store.add(key, 1)

    Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _arrives(store: Any, key: str, timeout_seconds: int) -> bool:
    """Wait for a rank's report as long as it shows signs of life, and return whether it came."""
    beats, heard = 0, time.monotonic()
    while not store.check([key]):
        if (now := store.add(f"{key}/beats", 0)) != beats:
            beats, heard = now, time.monotonic()
        if time.monotonic() - heard > timeout_seconds:
            return False
        time.sleep(0.1)
    return True


@cache
def _rendezvous() -> tuple[Any, int, int]:
    """Connect to the ranks' store. It is kept for good, since rank 0 may be its server."""
    store, rank, world_size = next(rendezvous("env://"))
    return store, rank, world_size


@torch.no_grad()
def score_on_all_ranks(
    model: nn.Module,
    accelerator: Accelerator,
    items: Sequence[Item],
    score: Callable[[Sequence[Item]], Iterable[Sum]],
    nothing: Sum,
) -> Sum:
    """Deal the items out, each to one rank, and add up what `score` yields for each rank's.

    Every rank must call this. Nothing is repeated or padded to make the ranks' parts equal.
    """
    model.eval()
    mine = items[accelerator.process_index :: accelerator.num_processes]
    total: Sum = reduce(add, gather_object([reduce(iadd, score(mine), nothing)]))
    return total
