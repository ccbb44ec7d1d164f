"""A long pass over a text, made in shards, so that a killed one goes on from the last."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from pretrain.cache.entries import kept_if_sound, work_folder
from pretrain.cache.manifests import write_manifest
from pretrain.files import atomic_folder, read_json, remove_folder, write_json
from pretrain.readers.chunks import Chunk

SHARD_SECONDS = 10.0

Batches = Iterator[list[Chunk]]
State = dict[str, Any]  # what one shard hands on to the next; "tokens" counts those done

logger = logging.getLogger(__name__)


def write_shards(
    entry: Path, batches: Batches, state: State, write: Callable[[Path, Batches, State], None]
) -> list[Path]:
    """`write` fills a shard's folder and updates `state`. Where the shards end must not matter."""
    work = work_folder(entry)
    shards = list(takewhile(kept_if_sound, sorted(work.glob("[0-9]*"))))
    for later in sorted(work.glob("[0-9]*"))[len(shards) :]:
        remove_folder(later)
    state["batches"] = 0
    if shards:
        state |= read_json(shards[-1] / "state.json")
        logger.info("  going on from %s tokens, which are done", f"{state['tokens']:,}")
        batches = islice(batches, state["batches"], None)

    def for_a_while(batch: list[Chunk] | None) -> Batches:
        deadline = time.monotonic() + SHARD_SECONDS
        while batch:
            state["batches"] += 1
            yield batch
            batch = next(batches, None) if time.monotonic() < deadline else None

    while first := next(batches, None):
        if shards:
            logger.info("  %s tokens so far", f"{state['tokens']:,}")
        shards.append(work / f"{len(shards):09}")
        with atomic_folder(shards[-1]) as shard:
            write(shard, for_a_while(first), state)
            write_json(shard / "state.json", state)
            write_manifest(shard)
    return shards
