"""The cache folder: entries named by what they were made from, each built once."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pretrain.files import atomic_folder, digest, file_digest, remove_folder, write_text

# Part of every entry's name. Raise it when an entry's layout or content changes.
CACHE_FORMAT = 1
# Two writes closer together than this can leave a file with the same timestamps.
_TIMESTAMP_SECONDS = 3
_SMALLEST_REMEMBERED = 100_000  # bytes; a smaller file is as quickly read as its memo
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")  # and not its README

logger = logging.getLogger(__name__)


def cache_root() -> Path:
    return Path(os.environ.get("PRETRAIN_CACHE") or user_cache_path("pretrain")).expanduser()


def cached(kind: str, made_from: object, build: Callable[[Path], None]) -> Path:
    """The entry's folder. `build` fills it in the first process to ask; the others wait."""
    folder = cache_root().absolute() / kind / digest([CACHE_FORMAT, made_from])
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=10)
    except Timeout:
        logger.info("Waiting for another process to finish %s", folder)
        lock.acquire()
    try:
        if not folder.exists():
            with atomic_folder(folder) as partial:
                build(partial)
            remove_folder(work_folder(partial))
    finally:
        lock.release()
    return folder


def work_folder(partial: Path) -> Path:
    """For what a `build` of this entry keeps across interruptions."""
    return partial.with_suffix(".work")


def content_digest(path: Path) -> str:
    """A hash of the file's bytes, remembered so that an untouched corpus is not read again."""
    stat = path.stat()
    if stat.st_size < _SMALLEST_REMEMBERED:
        return file_digest(path)
    identity = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    memo = cache_root() / "digests" / digest(identity)
    if memo.exists() and (remembered := memo.read_text(encoding="utf-8")):
        return remembered
    settled = time.time() - stat.st_ctime > _TIMESTAMP_SECONDS
    content = file_digest(path)
    if settled:
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_text(memo, content)
    return content


def model_identity(name: str) -> object:
    """A folder by its content, so that a model trained anew is not taken for the old one."""
    folder = Path(name).expanduser()
    is_run = not (folder / "config.json").exists()
    files = sorted(folder.glob("model/*" if is_run else "*"))
    parts = [path for path in files if path.is_file() and path.suffix in _MODEL_SUFFIXES]
    return list(map(content_digest, parts)) or name
