"""`pretrain.run`: a command inside the user's own program or notebook."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pretrain.cli.call import Call
from pretrain.cli.mistakes import IN_THE_SETTINGS, explain
from pretrain.config.commands import SCHEMAS
from pretrain.errors import Stopped, UserError, explain_fault, require, require_choice
from pretrain.reports.terminal import LOGGERS
from pretrain.runtime.libraries import libraries_restored


def run(command: str, *overrides: str) -> dict[str, Any]:
    """Run a command with the command line's overrides, one in each string, and return its summary.

    A mistake in the settings or the input raises `ValueError`, with the command line's message.
    """
    require_choice("The command", command, tuple(SCHEMAS))
    require(
        all(isinstance(each, str) for each in overrides),
        'Give each override as a string of its own, as in run("train", "masking=span", "seed=1").',
    )
    call = Call(command, list(overrides))
    try:
        with libraries_restored(), _process_restored():
            return call.run()
    except SystemExit as end:  # of Hydra's argument parser
        if end.code:
            raise UserError(f"Hydra cannot read the arguments {list(overrides)}.") from None
        return {}
    except Stopped as stop:
        if stop.exit_status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(stop.exit_status) from None
    except IN_THE_SETTINGS as error:
        raise UserError(explain(error, command)) from None
    except Exception as error:
        if not isinstance(error, UserError) and (advice := explain_fault(error)):
            error.add_note(advice)
        raise


@contextmanager
def _process_restored() -> Iterator[None]:
    arguments, environment = sys.argv, dict(os.environ)
    loggers = {
        each: (list(each.handlers), each.level, each.propagate)
        for each in map(logging.getLogger, ("", *LOGGERS))
    }
    try:
        yield
    finally:
        sys.argv = arguments
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        for logger, (handlers, level, propagate) in loggers.items():
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
