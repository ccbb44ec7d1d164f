"""Being asked to stop: the request is noted, and the loop acts on it between two steps."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import Any, Self

from pretrain.errors import Stopped

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A launcher passes on a signal that the whole process group has had already.
_ECHO_SECONDS = 2
_FIRST_PARENT = os.getppid()  # now, since it may die during preparation


def has_launcher() -> bool:
    return bool({"TORCHELASTIC_RUN_ID", "ACCELERATE_MIXED_PRECISION"} & set(os.environ))


@contextmanager
def ended_by_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `Stopped`, so that a job without checkpoints can clean up."""

    def stop(number: int, _: Any) -> None:
        raise Stopped(number)

    if current_thread() is not main_thread():  # Python allows no other to handle a signal
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class StopRequest:
    def __init__(self) -> None:
        self._signal: int | None = None
        self._asked_at = 0.0
        self._launcher = _FIRST_PARENT if has_launcher() else None

    def __enter__(self) -> Self:
        heard = _SIGNALS if current_thread() is main_thread() else ()  # Python allows no other
        self._handlers = {number: signal.signal(number, self._note) for number in heard}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def pending(self) -> bool:
        """A rank that has outlived its launcher stops too, or it would keep a restart out."""
        return self._signal is not None or self._launcher not in (None, os.getppid())

    def as_exception(self) -> Stopped:
        return Stopped(self._signal or signal.SIGTERM)

    def _note(self, number: int, _: Any) -> None:
        if self._signal is None:
            self._signal, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
