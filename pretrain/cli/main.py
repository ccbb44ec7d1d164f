"""The command line: pick the subcommand, let Hydra compose its config, show mistakes plainly."""

import gc
import importlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pretrain.cli.config import SCHEMAS, STARTED, explain
from pretrain.cli.overrides import for_hydra
from pretrain.cli.recipes import named_settings, settings_with_recipe
from pretrain.cli.variants import checked_settings
from pretrain.errors import Stopped, UserError, explain_fault
from pretrain.reports.terminal import results, show_log_messages, tell
from pretrain.settings.presets import CONFIG_FOLDER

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

    show_log_messages(wanted=os.environ.get("RANK", "0") == "0")
    _set_up_libraries()
    try:
        succeeded = _run(name, arguments)
    except KeyboardInterrupt:
        tell("Interrupted.")
        sys.exit(130)
    except Stopped as stop:
        sys.exit(stop.exit_status)
    if not succeeded:
        sys.exit(1)


def _run(name: str, arguments: list[str]) -> bool:
    schema = SCHEMAS[name]
    mistakes: list[str] = []
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra hands errors on instead of printing them

    @contextmanager
    def mistakes_shown() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, BrokenPipeError) and name != "train":
                results.on_broken_pipe()  # as under `| head`, whose reader has all that it wants
                return
            if debugging or (message := _message(error, schema)) is None:
                raise
            mistakes.append(message)
            tell(f"Error: {message}", "red")

    @hydra.main(config_path=str(CONFIG_FOLDER), config_name=name, version_base="1.3")
    def job(config: DictConfig) -> None:
        STARTED.set(time.perf_counter())
        with mistakes_shown():  # for each job, so that the rest of a multirun goes on
            if name in ("train", "compare"):
                settings = settings_with_recipe(name, config, schema)
            elif name in ("prepare", "evaluate", "finetune"):
                settings = named_settings(name, config, schema)
            else:
                settings = checked_settings(config, schema)
            # Imported only now, so that --help and a misspelt setting answer without loading torch.
            command = importlib.import_module(f"pretrain.cli.commands.{name}")
            loader = importlib.import_module("pretrain.model.hf_io")
            with loader.remote_code(settings.model.trust_remote_code):
                command.run(settings)

    with mistakes_shown():
        sys.argv = [f"pretrain {name}", *for_hydra(name, arguments)]
        job()
    return not mistakes


def _message(error: Exception, schema: type) -> str | None:
    """None for what is neither the user's mistake nor the machine's fault."""
    if isinstance(error, HydraException | OmegaConfBaseException):
        return explain(error, schema)
    if isinstance(error, UserError | YAMLError):
        return str(error)
    return explain_fault(error) or (str(error) if isinstance(error, OSError) else None)


def _set_up_libraries() -> None:
    gc.set_threshold(50_000)  # at the default, collections take a quarter of the start-up
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # a request, even for local files
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
