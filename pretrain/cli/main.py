"""The command line: pick the subcommand, run it, and show mistakes plainly."""

import atexit
import gc
import os
import sys

from pretrain.cli.call import Call
from pretrain.cli.help import COMMANDS, usage
from pretrain.cli.mistakes import explain
from pretrain.errors import Stopped
from pretrain.reports.terminal import results, tell


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(usage())
        return
    if name not in COMMANDS:
        tell(f"Error: there is no command {name}.\n{usage()}")
        sys.exit(1)

    gc.set_threshold(50_000)  # at the default, collections take a quarter of the start-up
    atexit.register(gc.freeze)  # and the last ones most of a second, to no purpose
    # A terminal or a pipe that cannot encode Chinese should not end a run at its summary.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    call, in_full = Call(name, arguments), os.environ.get("HYDRA_FULL_ERROR") == "1"
    try:
        call.run()
    except KeyboardInterrupt:
        tell("Interrupted.")
        sys.exit(130)
    except Stopped as stop:
        sys.exit(stop.exit_status)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and name != "train":
            results.on_broken_pipe()  # as under `| head`, whose reader has all that it wants
            return
        if in_full or (message := explain(error, name)) is None:
            raise
        if error not in call.failures:  # which a sweep has shown already
            tell(f"Error: {message}", "red")
        sys.exit(1)
