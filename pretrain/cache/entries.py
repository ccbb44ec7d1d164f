"""The cache folder: entries named by what they were made from, each built once, and checked."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pretrain.cache.leases import lease
from pretrain.cache.manifests import damage_in, write_manifest
from pretrain.cache.tables import forget_mappings
from pretrain.files import atomic_folder, digest, remove_folder

# Part of every entry's name. Raise it when an entry's layout or content changes.
CACHE_FORMAT = 4

logger = logging.getLogger(__name__)


class Busy(Exception):
    """Another process is building the entry."""


def cache_root() -> Path:
    return Path(os.environ.get("PRETRAIN_CACHE") or user_cache_path("pretrain")).expanduser()


def entry_folder(kind: str, cache_key: object) -> Path:
    return cache_root().absolute() / kind / digest([CACHE_FORMAT, cache_key])


def output_ledger(output: Path) -> Path:
    """Return where the digest of a file that a command writes for the user is remembered."""
    return entry_folder("outputs", str(output.resolve())).with_suffix(".written")


def is_ready(folder: Path) -> bool:
    """Mark the entry as in use, and return whether it exists undamaged."""
    lease(folder)
    return folder.exists() and not damage_in(folder)


def cached(kind: str, cache_key: object, build: Callable[[Path], None], source: str = "") -> Path:
    """Return an entry's folder. The first process to ask runs `build`, and the others wait."""
    if not is_ready(folder := entry_folder(kind, cache_key)):
        build_entry(folder, build, source)
    return folder


def build_entry(
    folder: Path, build: Callable[[Path], None], source: str, wait: bool = True
) -> None:
    with building(folder, source, wait) as partial:
        if partial:
            build(partial)


@contextmanager
def building(folder: Path, source: str, wait: bool) -> Iterator[Path | None]:
    """Yield a folder to fill, or None if it was built meanwhile. `source` labels the entry."""
    with locked(folder, wait):
        if folder.exists() and kept_if_sound(folder):
            yield None
            return
        with atomic_folder(folder) as partial:
            yield partial
            write_manifest(partial, source)
        remove_folder(work_folder(partial))


@contextmanager
def locked(entry: Path, wait: bool) -> Iterator[None]:
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_suffix(".lock"))
    try:
        lock.acquire(timeout=10 if wait else 0)
    except Timeout:
        if not wait:
            raise Busy from None
        logger.info("Waiting for another process to finish %s", entry)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def kept_if_sound(folder: Path) -> bool:
    """Return whether the folder is undamaged. A damaged one is removed, to be built again."""
    if damage := damage_in(folder):
        logger.warning("The cache entry %s is damaged (%s), so it is rebuilt.", folder, damage)
        remove_folder(folder)
        forget_mappings()
    return not damage


def work_folder(partial: Path) -> Path:
    """Return the folder in which a build of this entry keeps its work across interruptions."""
    return partial.with_suffix(".work")
