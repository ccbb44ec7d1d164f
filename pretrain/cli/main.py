"""The command line: pick the subcommand, run it, and show mistakes plainly."""

import gc
import os
import sys

from pretrain.cli.call import Call
from pretrain.errors import Stopped
from pretrain.reports.terminal import results, tell

_COMMANDS = {
    "train": "prepare the text if needed, train, evaluate and export",
    "prepare": "build the vocabulary and the token cache only",
    "inspect": "show masked examples and measured statistics",
    "evaluate": "score a model under fixed masks",
    "fill": "show a model's top predictions for each [MASK] in a text",
    "generate": "continue a text with a unilm model",
    "finetune": "train and score a classifier of sentences or words",
    "predict": "write a classifier's prediction for each record of a file",
    "compare": "train several strategies alike, and report how they differ",
    "cache": "list the cache's entries; `cache clean` removes them",
}
_USAGE = "\n".join(
    [
        "usage: pretrain COMMAND [setting=value ...]\n",
        *(f"  {name:10}{purpose}" for name, purpose in _COMMANDS.items()),
        "\nExample: pretrain train +experiment=ngram data.train=corpus.txt",
        "`pretrain COMMAND --help` lists a command's settings.",
    ]
)


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(_USAGE)
        return
    if name not in _COMMANDS:
        tell(f"Error: there is no command {name}.\n{_USAGE}")
        sys.exit(1)

    gc.set_threshold(50_000)  # at the default, collections take a quarter of the start-up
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
        if in_full or (message := call.message(error)) is None:
            raise
        if error not in call.failures:  # which a sweep has shown already
            tell(f"Error: {message}", "red")
        sys.exit(1)
