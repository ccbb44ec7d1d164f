"""Fingerprints of what a job reads: hashes of its files and of its models."""

import time
from pathlib import Path

from pretrain.corpus.cache import cache_root
from pretrain.files import digest, file_digest, write_text

# Two writes closer together than this can leave a file with the same timestamps.
_TIMESTAMP_SECONDS = 3
_SMALLEST_REMEMBERED = 100_000  # bytes; a smaller file is as quickly read as its memo
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")  # and not its README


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
