"""Which cache entries running jobs use. Each lists its own in a file that it keeps locked."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_FOLDER, _CLEANING = "leases", "pretrain-cleaning"
_LIST = re.compile(r"[0-9a-f]{16}\.txt")


class _Lease:
    def __init__(self, root: Path) -> None:
        self.path, self.entries = root / _FOLDER / f"{os.urandom(8).hex()}.txt", set[str]()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)
        self.lock.acquire()


_leases: dict[Path, _Lease] = {}  # by cache


def lease(entry: Path) -> None:
    """Call this before looking at the entry: a cleaning then sees the lease, or is waited for."""
    root, name = entry.parent.parent, f"{entry.parent.name}/{entry.name}"
    with suppress(OSError):  # nothing cleans a cache that is read-only
        own = _leases[root] = _leases.get(root) or _Lease(root)
        if name not in own.entries:
            with own.path.open("a", encoding="ascii") as file:
                file.write(f"{name}\n")
            own.entries.add(name)
            if (root / _FOLDER / _CLEANING).exists():
                with cleaning(root):
                    pass
        os.utime(entry)  # its last use


def release_leases() -> None:
    while _leases:
        _, own = _leases.popitem()
        own.lock.release()
        _remove(own.path)


def leased(root: Path, removes_ended: bool = False) -> set[str]:
    """Return the entries in use, as `kind/name`. The lists of ended processes may be removed."""
    names = set[str]()
    for path in root.glob(f"{_FOLDER}/*.txt"):
        if not (_LIST.fullmatch(path.name) and path.with_suffix(".lock").exists()):
            continue
        with suppress(FileNotFoundError):  # its job has just ended
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    if removes_ended:
                        _remove(path)
            except Timeout:
                names.update(path.read_text("ascii").split())
    return names


@contextmanager
def cleaning(root: Path) -> Iterator[None]:
    marker = root / _FOLDER / _CLEANING
    marker.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(marker.with_suffix(".lock")):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()


def _remove(path: Path) -> None:
    for each in (path, path.with_suffix(".lock")):
        each.unlink(missing_ok=True)
