"""Writing files and folders so that a reader finds them whole or not at all."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple


class Stamp(NamedTuple):
    """What every write to a file changes."""

    inode: int
    size: int
    modified: int  # nanoseconds
    changed: int  # nanoseconds; unlike `modified`, no program can set it back


def stamp_of(path: Path) -> Stamp | None:
    try:
        stat = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `folder`. That must not hold anything yet."""
    with partial_folder(folder) as partial:
        yield partial
        settle(partial)
        partial.rename(folder)
        flush(folder.parent)


@contextmanager
def partial_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder beside `folder`. The caller must be the only writer."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def settle(folder: Path) -> None:
    """Put a new folder's files on the disk, with the mode that the umask gives."""
    mode = folder.stat().st_mode & 0o666
    for path in (*folder.rglob("*"), folder):
        # Only where needed, since it changes the stamp by which a cached file is known.
        if path.is_file() and path.stat().st_mode & 0o777 != mode:
            set_mode(path, mode)  # safetensors writes files that only their owner can read
        flush(path)


def set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # some mounted file systems have no modes
        path.chmod(mode)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a file to fill, which then replaces `path`, or a link's target, and keeps its mode."""
    path = path.resolve() if path.is_symlink() else path
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    mode = None
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode & 0o777
    try:
        if mode is not None:
            partial.touch(mode | 0o600)  # so that a private file is never readable by others
        yield partial
        flush(partial)
        if mode is not None:
            set_mode(partial, mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk, so that a power cut cannot lose it."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_folder(folder: Path) -> None:
    """Remove a folder. It is renamed first, so a kill leaves no half of it under its name."""
    discarded = folder.with_name(f".{folder.name}.discarded")
    shutil.rmtree(discarded, ignore_errors=True)
    if folder.exists():
        folder.rename(discarded)
        shutil.rmtree(discarded)


def remove_leftovers(folder: Path, names: str) -> None:
    """Remove what a killed writer has left of the outputs whose names match the pattern."""
    leftover = re.compile(rf"\.({names})\.(([0-9a-f]{{8}}\.)?partial|discarded)")
    for path in folder.glob(".*"):
        if not leftover.fullmatch(path.name):
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def digest(value: object) -> str:
    """Return a name for a JSON value that is the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
