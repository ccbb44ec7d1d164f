"""The errors that are shown without a traceback: the user's mistakes and the machine's faults."""

import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, TypeVar

T = TypeVar("T")

_RESUME = "Checkpoints and the cache are intact, and the same command goes on from them."
_FAULTS = {
    r"out of shared memory|shared memory ?\(shm\)|file </torch_": (
        "The loader workers ran out of shared memory. Give Docker --shm-size=1g, or set "
        "train.workers=0."
    ),
    "No space left on device|Disk quota exceeded|File too large": (
        "The disk is full, or a quota is used up. Make room in the run folder, or in the cache "
        "(which PRETRAIN_CACHE moves)."
    ),
    "^OutOfMemoryError|CUDA.* out of memory|can't allocate memory": (
        "The device ran out of memory. Lower train.micro_batch_size, which does not change the "
        "result, or set train.gradient_checkpointing=true."
    ),
    "DataLoader timed out": (
        "A loader worker gave no batch for train.timeout_seconds. Try train.workers=0."
    ),
    r"DataLoader worker \(pid": (
        "A loader worker died, most often for want of memory. Try train.workers=0."
    ),
    r"NCCL (error|Error)|nccl[A-Z]\w+(Error|Usage|Argument)": (
        "NCCL, which connects the GPUs, has failed. Another rank may have died; NCCL_DEBUG=WARN "
        "tells more."
    ),
    r"^Dist\w*Error|gloo/transport|Connection closed by peer|NCCL": (
        "Another rank has died, or has not answered within train.timeout_seconds. Its own output "
        "may say why."
    ),
}


class UserError(ValueError):
    """Something the user can fix. The message names the cause and the fix."""


class Diverged(UserError):
    """A step's loss is not finite. All ranks see the same loss, so they raise this together."""


class InputChanged(UserError):
    """A file is no longer the one that the job began with."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} changed while this job was using it. Nothing was made from the "
            "changed file. Run the command again once it has settled."
        )


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def required(value: T | None, message: str) -> T:
    if value is None:
        raise UserError(message)
    return value


def require_choice(key: str, value: object, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{key} is {value!r}; choose from {', '.join(choices)}.")


def chosen(key: str, value: str, table: Mapping[str, str]) -> Any:
    """Import and return what a setting names in a table of `module:name` strings."""
    require_choice(key, value, tuple(table))
    return resolve_name(table[value])


class Stopped(BaseException):
    """A run has saved and ended on a signal. Not an `Exception`, so that a multirun ends too."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def explain_fault(error: BaseException) -> str | None:
    reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    for pattern, message in _FAULTS.items():
        if re.search(pattern, reason):
            # NCCL gives its cause some lines down.
            cause = " ".join(str(error).partition("Last error:")[2].split()[:60])
            return f"{message} {_RESUME}\n({reason[:300]})" + (
                f"\nLast error: {cause}" if cause else ""
            )
    # Cleaning up after a fault can fail in turn.
    return explain_fault(error.__context__) if error.__context__ else None
