"""The hash of a file that a job reads, and the check that the file has not changed since."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pretrain.corpus.cache import cache_root
from pretrain.errors import InputChanged
from pretrain.files import digest, file_digest, stamp_of, write_text

_SMALLEST_REMEMBERED = 100_000  # bytes; a smaller file is as quickly read as its memo
# How long a file's timestamps can stand still: where they are in whole seconds, and elsewhere.
_COARSE_TICK, _FINE_TICK = 2.0, 0.02

logger = logging.getLogger(__name__)


class FileVersion:
    """A file as it is now. What is read before a `check` that passes has the hash `digest`."""

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, stamp_of(path)
        if self._stamp is None:
            raise InputChanged(path)
        # Within the tick of its last write, another write could leave the same timestamps.
        tick = _FINE_TICK if self._stamp.changed % 10**9 else _COARSE_TICK
        if abs(time.time() - self._stamp.changed / 1e9) < tick:
            time.sleep(tick)
        self._size = self._stamp.size

    @cached_property
    def digest(self) -> str:
        with unchanged([self]):
            return file_digest(self.path) if self._size < _SMALLEST_REMEMBERED else self._recalled()

    def check(self) -> None:
        if stamp_of(self.path) != self._stamp:
            raise InputChanged(self.path)

    def check_content(self) -> None:
        """For a file that is not being read, and so may have been touched or copied."""
        if stamp_of(self.path) != self._stamp and FileVersion(self.path).digest != self.digest:
            raise InputChanged(self.path)

    def _recalled(self) -> str:
        """The hash is remembered, so that an untouched corpus is not read again."""
        memo = cache_root() / "hashes" / digest([str(self.path.resolve()), self._stamp])
        if memo.exists():
            content, _, checksum = memo.read_text("ascii", errors="replace").partition(" ")
            if checksum == digest(content):
                return content
            logger.warning("The cache's hash of %s is damaged, so it is rebuilt.", self.path)
        content = file_digest(self.path)
        self.check()
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_text(memo, f"{content} {digest(content)}")
        return content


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
