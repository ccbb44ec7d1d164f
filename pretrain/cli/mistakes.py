"""Turning an error into a short message, if it is the user's mistake or the machine's fault."""

import re
from difflib import get_close_matches

from hydra.errors import HydraException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from pydantic import ValidationError
from yaml import YAMLError

from pretrain.config.commands import SCHEMAS
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.errors import UserError, explain_fault
from pretrain.settings import UnknownSetting, declarations

IN_THE_SETTINGS = (
    HydraException,
    OmegaConfBaseException,
    UnknownSetting,
    ValidationError,
    YAMLError,
)


def explain(error: Exception, command: str) -> str | None:
    """Return the message for an error, or None if it is a fault of this program."""
    if isinstance(error, UnknownSetting):
        return _unknown(error.key, command)
    if isinstance(error, ValidationError):  # settings that a job has derived from the typed ones
        return error.errors()[0]["msg"].removeprefix("Value error, ")
    if isinstance(error, HydraException | OmegaConfBaseException):
        return _of_hydra(error, command)
    if isinstance(error, UserError | YAMLError):
        return str(error)
    return explain_fault(error) or (str(error) if isinstance(error, OSError) else None)


def _of_hydra(error: BaseException, command: str) -> str:
    """Say it in the user's terms, and without Hydra's advice to add a `+`."""
    if typed := re.match(r"Could not override '([\w./]+)'", str(error)):
        return _unknown(typed[1], command)
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OmegaConfBaseException):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        return str(error).partition("Config search path:")[0].strip()
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return _unknown(str(cause.full_key), command)
    reason = str(cause).partition("\n")[0]
    return f"{cause.full_key or error}: {reason}"


def _unknown(key: str, command: str) -> str:
    names = list(declarations(SCHEMAS[command]))
    same_ending = [name for name in names if name.endswith("." + key.rpartition(".")[2])]
    groups = [folder.name for folder in CONFIG_FOLDER.iterdir() if folder.is_dir()]
    others = [name for name in names + groups if name != key]  # another command may have it
    close = same_ending or get_close_matches(key, others, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "--help lists them all."
    return f"There is no setting {key}. {hint}"
