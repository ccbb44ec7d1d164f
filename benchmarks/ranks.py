"""Real `pretrain` processes that start at once, forked from one that has done the imports."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pretrain.cli",
        "pretrain.commands.finetune",
        "pretrain.commands.train",
        "pretrain.comparison.preload",
    ]
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Job:
    """One process for each rank, each with one thread and in a process group of its own."""

    def __init__(
        self,
        arguments: Sequence[object],
        folder: Path,
        ranks: int = 1,
        environment: Mapping[str, str] | None = None,
        before: Callable[[], object] | None = None,
    ) -> None:
        self._logs = TemporaryDirectory()
        shared = {**os.environ, "WANDB_MODE": "disabled", **(environment or {})}
        if ranks > 1:
            shared |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
            shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        self.processes = []
        for rank in range(ranks):
            own = dict.fromkeys(["RANK", "LOCAL_RANK"] if ranks > 1 else [], str(rank))
            log = Path(self._logs.name, str(rank))
            log.touch()
            launch = (list(map(str, arguments)), folder, shared | own, log, before)
            self.processes.append(_FORKS.Process(target=_main, args=launch))
            self.processes[-1].start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    @property
    def running(self) -> bool:
        return any(process.is_alive() for process in self.processes)

    @property
    def output(self) -> str:
        return "".join(log.read_text() for log in sorted(Path(self._logs.name).iterdir()))

    def send(self, number: int, rank: int | None = None) -> None:
        """To the rank's loader workers too, as a terminal or a scheduler would."""
        for process in self.processes if rank is None else [self.processes[rank]]:
            if process.is_alive() and process.pid:
                with suppress(ProcessLookupError):
                    own_group = os.getpgid(process.pid) == process.pid
                    (os.killpg if own_group else os.kill)(process.pid, number)

    def wait(self, seconds: float = 120) -> list[int | None]:
        """The exit codes. None is for a rank that is still running."""
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
        return [process.exitcode for process in self.processes]

    def wait_until(self, condition: Callable[[], object], seconds: float = 120) -> bool:
        """False if the job ends first."""
        deadline = time.monotonic() + seconds
        while not condition():
            if not self.running or time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True


def _main(
    arguments: list[str],
    folder: Path,
    environment: dict[str, str],
    log: Path,
    before: Callable[[], object] | None,
) -> None:
    import torch

    from pretrain.cli import main

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment | {"OMP_NUM_THREADS": "1"})
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    multiprocessing.set_start_method(None, force=True)  # as in a process started from a shell
    torch.set_num_threads(1)
    sys.argv = ["pretrain", *arguments]
    if before:
        before()
    main()
