"""A clock that stands still while the process is suspended, as by Ctrl-Z or a scheduler."""

import time
from threading import Event, Lock, Thread
from typing import Self

_TICK, _SHORTEST_PAUSE = 0.05, 0.5  # seconds


class RunningClock:
    """A thread reads the clock at each tick. A long gap in which no work was done is a pause."""

    def __init__(self) -> None:
        self._lock, self._stopped = Lock(), Event()
        self._seconds, self._read_at = 0.0, (time.perf_counter(), time.process_time())

    def __enter__(self) -> Self:
        Thread(target=self._tick, name="clock", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def seconds(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, (time.perf_counter(), time.process_time())
            gap, work = (now - then for now, then in zip(self._read_at, before, strict=True))
            # A call that keeps Python's lock leaves a gap too, but one that is full of work.
            is_a_pause = gap > _SHORTEST_PAUSE and work < gap / 2
            self._seconds += _TICK if is_a_pause else gap
            return self._seconds

    def _tick(self) -> None:
        while not self._stopped.wait(_TICK):
            self.seconds()
