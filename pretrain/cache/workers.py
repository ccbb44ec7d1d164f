"""Building many cache entries at once: in a process on each core, and on every rank.

Ranks need not talk. Each goes through the same list and passes over what another has locked, and
then waits for those entries. A lock dies with its process, so a killed rank's part is taken over.
"""

import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from threading import Thread
from typing import NamedTuple

from pretrain.cache.entries import Busy
from pretrain.errors import UserError

_LEAST_FOR_PROCESSES = 1 << 20  # bytes; less is done before they have started

logger = logging.getLogger(__name__)


class Build(NamedTuple):
    name: str
    size: int  # in bytes of text
    run: Callable[[bool], object]  # given whether to wait for a lock, or else to raise `Busy`


_inherited: Sequence[Build] = ()  # by a forked worker, so that nothing has to be pickled


def usable_cores() -> int:
    """Count the cores that this process may use, within any CPU quota of its container."""
    from joblib import cpu_count  # only now, so that listing the cache stays quick

    return int(cpu_count())


def can_fork() -> bool:
    return hasattr(os, "fork") and "fork" in multiprocessing.get_all_start_methods()


def cores_for_a_rank() -> int:
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def run_builds(title: str, build_jobs: Sequence[Build], workers: int | None) -> None:
    """Run the builds in worker processes. An empty `title` is not announced."""
    if not build_jobs:
        return
    if title:
        logger.info("%s", title)
    total, done = sum(build_job.size for build_job in build_jobs), 0
    try:
        for wait in (False, True):
            busy = []
            with closing(_outcomes(build_jobs, wait, workers or cores_for_a_rank())) as outcomes:
                for build_job, finished in outcomes:
                    busy += [build_job] if not finished else []
                    done += build_job.size * (not wait)
                    _report(min(done, total - 1), total)
            build_jobs = busy
    finally:
        _report(total, total)


def _report(done: int, total: int) -> None:
    """Log the progress, which the command line draws as a bar."""
    logger.debug("%d of %d bytes", done, total, extra={"progress": (done, total)})


def _outcomes(
    build_jobs: Sequence[Build], wait: bool, workers: int
) -> Generator[tuple[Build, bool]]:
    workers = min(workers, len(build_jobs))
    small = sum(build_job.size for build_job in build_jobs) < _LEAST_FOR_PROCESSES
    # Where nothing can fork, as on Windows, the tokenizer's own threads still use every core.
    if workers < 2 or small or multiprocessing.current_process().daemon or not can_fork():
        yield from ((build_job, _ran(build_job, wait)) for build_job in build_jobs)
        return
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, fork, _start_worker, (build_jobs,))
    try:
        futures = {
            pool.submit(_work, index, wait): build_job for index, build_job in enumerate(build_jobs)
        }
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        raise UserError(
            "A process that prepares the text has died, most often for want of memory, which "
            "data.workers lowers. What is finished is kept, and the same command does the rest."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)  # the parts that have begun are finished, and kept


def _start_worker(build_jobs: Sequence[Build]) -> None:
    global _inherited
    _inherited = build_jobs
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each process has one core
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    Thread(target=_end_when_orphaned, daemon=True).start()


def _end_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(index: int, wait: bool) -> bool:
    return _ran(_inherited[index], wait)


def _ran(build_job: Build, wait: bool) -> bool:
    try:
        build_job.run(wait)
    except Busy:
        return False
    except OSError as error:
        raise OSError(error.errno, f"{error}, while preparing {build_job.name}") from error
    return True
