"""The command line: pick the subcommand, let Hydra compose its config, show mistakes plainly."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pretrain.config import checked_settings, explain, name_run
from pretrain.errors import UserError
from pretrain.overrides import for_hydra
from pretrain.presets import CONFIG_FOLDER
from pretrain.reports.terminal import show_log_messages, tell
from pretrain.settings import FillSettings, InspectSettings, TrainSettings


class _Command(NamedTuple):
    schema: type
    purpose: str


_COMMANDS = {
    "train": _Command(TrainSettings, "prepare the text if needed, train, evaluate and export"),
    "prepare": _Command(TrainSettings, "build the vocabulary and the token cache only"),
    "inspect": _Command(InspectSettings, "show masked examples and measured statistics"),
    "fill": _Command(FillSettings, "show a model's best guesses for each [MASK] in a text"),
}
_USAGE = "\n".join(
    [
        "usage: pretrain COMMAND [setting=value ...]\n",
        *(f"  {name:9}{command.purpose}" for name, command in _COMMANDS.items()),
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
    _quieten_libraries()
    try:
        succeeded = _run(name, arguments)
    except KeyboardInterrupt:
        tell("Interrupted.")
        sys.exit(130)
    if not succeeded:
        sys.exit(1)


def _run(name: str, arguments: list[str]) -> bool:
    schema = _COMMANDS[name].schema
    mistakes: list[str] = []
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra hands errors on instead of printing them

    @contextmanager
    def mistakes_shown() -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # as under `| head`, whose reader has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (UserError, OSError, YAMLError, HydraException, OmegaConfBaseException) as error:
            if debugging:
                raise
            from_config = isinstance(error, HydraException | OmegaConfBaseException)
            mistakes.append(explain(error, schema) if from_config else str(error))
            tell(f"Error: {mistakes[-1]}", "red")

    @hydra.main(config_path=str(CONFIG_FOLDER), config_name=name, version_base="1.3")
    def job(config: DictConfig) -> None:
        with mistakes_shown():  # for each job, so that the rest of a multirun goes on
            settings = checked_settings(config, schema)
            if schema is TrainSettings:
                name_run(settings, config)
            # Imported only now, so that --help and a misspelt setting answer without loading torch.
            importlib.import_module(f"pretrain.commands.{name}").run(settings)

    sys.argv = [f"pretrain {name}", *for_hydra(name, arguments)]
    with mistakes_shown():
        job()
    return not mistakes


def _quieten_libraries() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
