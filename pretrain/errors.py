"""The exceptions that are shown without a traceback."""


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the mend."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{key} is {value!r}; choose from {', '.join(choices)}.")


class Stopped(BaseException):
    """A run has saved and ended on a signal. Not an `Exception`, so that a multirun ends too."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number
