"""The cache folder: entries named by what they were made from, each built once, and checked."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pretrain.corpus.manifests import damage_in, write_manifest
from pretrain.files import atomic_folder, digest, remove_folder

# Part of every entry's name. Raise it when an entry's layout or content changes.
CACHE_FORMAT = 2

logger = logging.getLogger(__name__)


def cache_root() -> Path:
    return Path(os.environ.get("PRETRAIN_CACHE") or user_cache_path("pretrain")).expanduser()


def entry_folder(kind: str, made_from: object, version: int = CACHE_FORMAT) -> Path:
    return cache_root().absolute() / kind / digest([version, made_from])


def cached(kind: str, made_from: object, build: Callable[[Path], None]) -> Path:
    """The entry's folder. `build` fills it in the first process to ask; the others wait."""
    folder = entry_folder(kind, made_from)
    if folder.exists() and not damage_in(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=10)
    except Timeout:
        logger.info("Waiting for another process to finish %s", folder)
        lock.acquire()
    try:
        if not (folder.exists() and kept_if_sound(folder)):
            with atomic_folder(folder) as partial:
                build(partial)
                write_manifest(partial)
            remove_folder(work_folder(partial))
    finally:
        lock.release()
    return folder


def kept_if_sound(folder: Path) -> bool:
    """A damaged one is removed, for the caller to build again."""
    if damage := damage_in(folder):
        logger.warning("The cache entry %s is damaged (%s), so it is rebuilt.", folder, damage)
        remove_folder(folder)
    return not damage


def work_folder(partial: Path) -> Path:
    """For what a `build` of this entry keeps across interruptions."""
    return partial.with_suffix(".work")
