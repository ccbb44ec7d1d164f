"""The one exception that is shown without a traceback."""


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the mend."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{key} is {value!r}; choose from {', '.join(choices)}.")
