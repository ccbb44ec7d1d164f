"""The hash of a file that a job reads, and the check that the file has not changed since."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from pretrain.cache.entries import cache_root, locked
from pretrain.cache.leases import lease
from pretrain.cache.workers import Build, run_builds
from pretrain.errors import InputChanged
from pretrain.files import digest, file_digest, stamp_of, write_text
from pretrain.seeding import key

_SMALLEST_REMEMBERED = 100_000  # bytes; a smaller file is as quickly read as its memo
_TINY, _GROUP_BYTES, _MOST_IN_A_GROUP = 1 << 16, 1 << 20, 20_000
# How long a file's timestamps can stand still: where they are in whole seconds, and elsewhere.
_COARSE_TICK, _FINE_TICK = 2.0, 0.02

logger = logging.getLogger(__name__)


class FileVersion:
    """A file as it is now. What is read before a `check` that passes has the hash `digest`."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, stamp_of(path)
        if self.stamp is None:
            raise InputChanged(path)
        # Within the tick of its last write, another write could leave the same timestamps.
        tick = _FINE_TICK if self.stamp.changed % 10**9 else _COARSE_TICK
        if abs(time.time() - self.stamp.changed / 1e9) < tick:
            time.sleep(tick)
        self.size = self.stamp.size

    @cached_property
    def digest(self) -> str:
        with unchanged([self]):
            if self.size < _SMALLEST_REMEMBERED:
                return file_digest(self.path)
            return (_recalled([self]) or _remember([self]))[0]

    def check(self) -> None:
        if stamp_of(self.path) != self.stamp:
            raise InputChanged(self.path)

    def check_content(self) -> None:
        """Raise `InputChanged` if the content differs. The file may have been touched or copied."""
        if stamp_of(self.path) != self.stamp and FileVersion(self.path).digest != self.digest:
            raise InputChanged(self.path)


class FolderVersion(FileVersion):
    """Some files of a folder as they are now. Their names count too, since those can be labels."""

    def __init__(self, path: Path, files: Iterable[Path]) -> None:
        self.path, self._files = path, list(map(FileVersion, files))
        self.size = _size(self._files)

    @cached_property
    def digest(self) -> str:
        return digest([(f.path.relative_to(self.path).as_posix(), f.digest) for f in self._files])

    def check(self) -> None:
        for file in self._files:
            file.check()

    def check_content(self) -> None:
        for file in self._files:
            file.check_content()


def in_groups(files: list[FileVersion]) -> Iterator[list[FileVersion]]:
    """Group tiny files. Each file alone decides if it ends a group, so a new one changes few."""
    group = list[FileVersion]()
    for file in files:
        if group and file.size >= _TINY:
            yield group
            group = []
        group.append(file)
        drawn = key("group", os.fsencode(file.path.name).hex(), file.size) % _GROUP_BYTES
        if file.size >= _TINY or drawn < max(file.size, 512) or len(group) >= _MOST_IN_A_GROUP:
            yield group
            group = []
    if group:
        yield group


def hash_files(files: list[FileVersion], workers: int | None) -> None:
    """Hash the files on all cores and ranks, so that their digests are then at hand."""
    groups = [each for each in in_groups(files) if _size(each) >= _SMALLEST_REMEMBERED]
    known = [(group, _recalled(group)) for group in groups]
    build_jobs = [
        Build(str(group[0].path), _size(group), partial(_remember, group))
        for group, contents in known
        if not contents
    ]
    run_builds("", build_jobs, workers)
    for group, contents in known:
        for file, content in zip(group, contents or _remember(group), strict=True):
            file.digest = content


def _size(files: list[FileVersion]) -> int:
    return sum(file.size for file in files)


def _memo(files: list[FileVersion]) -> Path:
    """Return where the files' hashes are remembered, so that they need not be read again."""
    stamps = [(str(file.path.absolute()), file.stamp) for file in files]
    return cache_root().absolute() / "hashes" / digest(stamps)


def _recalled(files: list[FileVersion]) -> list[str]:
    lease(memo := _memo(files))
    return digests_in(memo)


def digests_in(memo: Path) -> list[str]:
    """Return the hashes that a memo holds, or none if it is missing or damaged."""
    with suppress(FileNotFoundError):
        *contents, checksum = memo.read_text("ascii", errors="replace").split(" ")
        return contents if checksum == digest(contents) else []
    return []


def _remember(files: list[FileVersion], wait: bool = True) -> list[str]:
    with locked(memo := _memo(files), wait):
        if contents := _recalled(files):
            return contents
        if memo.exists():
            logger.warning("The cache's hash of %s is damaged, so it is rebuilt.", files[0].path)
        with unchanged(files):
            contents = [file_digest(file.path) for file in files]
        write_text(memo, " ".join([*contents, digest(contents)]))
    return contents


@contextmanager
def unchanged(files: Iterable[FileVersion]) -> Iterator[None]:
    """Read the files inside this. If one changes, that is the cause of any error too."""
    try:
        yield
    except Exception:
        for file in files:
            file.check()
        raise
    for file in files:
        file.check()
