"""Which cache entries running jobs use. Each lists its own in a file that it keeps locked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_FOLDER, _CLEANING = "leases", "cleaning"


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


def leased(root: Path) -> set[str]:
    """Return the entries in use, as `kind/name`, and remove the lists of ended processes."""
    names = set[str]()
    for path in root.glob(f"{_FOLDER}/*.txt"):
        try:
            with FileLock(path.with_suffix(".lock"), timeout=0):
                _remove(path)
        except Timeout:
            with suppress(FileNotFoundError):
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
