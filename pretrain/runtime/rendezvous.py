"""The rendezvous: ranks wait for each other's preparation, with no time limit, and compare it."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from threading import Event, Thread
from typing import Any

from torch.distributed import DistError
from torch.distributed.rendezvous import rendezvous

from pretrain.errors import require

_jobs = count()  # of a multirun


@contextmanager
def ranks_rendezvous(timeout_seconds: int) -> Iterator[dict[str, Any]]:
    """Prepare inside this, and fill the dict with what must be the same on every rank."""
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
    """A rank is waited for as long as it shows signs of life."""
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
    """Kept for the life of the process, since rank 0 may be the store's server."""
    store, rank, world_size = next(rendezvous("env://"))
    return store, rank, world_size
