"""One call of a command: Hydra composes its config, and runs one job or a sweep of them."""

import importlib
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pretrain.cache.leases import release_leases
from pretrain.cli.recipes import named_settings, settings_with_recipe
from pretrain.config.compose import COMMAND_LINE, SCHEMAS, STARTED, explain, store_schemas
from pretrain.config.overrides import for_hydra
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.config.train import RunSettings
from pretrain.config.variants import checked_settings
from pretrain.errors import UserError, explain_fault, require
from pretrain.reports.terminal import is_first_rank, show_log_messages, tell

Summary = dict[str, Any]

_LIBRARY_DEFAULTS = {
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # a request, even for local files
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


@dataclass
class Call:
    """A launcher such as submitit pickles this, and runs `_job` in a new process."""

    command: str
    arguments: list[str]
    failures: list[Exception] = field(default_factory=list)  # of a sweep's jobs
    _summaries: list[Summary] = field(default_factory=list)
    _is_sweep: bool = False

    def run(self) -> Summary:
        _set_up_process()
        store_schemas()
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises errors instead of printing them
        self.arguments = for_hydra(self.command, self.arguments)
        sys.argv = [f"pretrain {self.command}", *self.arguments]
        hydra.main(str(CONFIG_FOLDER), self.command, version_base="1.3")(self._job)()
        if self._is_sweep or not (self._summaries or self.failures):
            return {"runs": self._summaries}
        if self.failures:
            raise self.failures.pop()
        return self._summaries[0]

    def message(self, error: Exception) -> str | None:
        """None for what is neither the user's mistake nor the machine's fault."""
        if isinstance(error, HydraException | OmegaConfBaseException):
            return explain(error, SCHEMAS[self.command])
        if isinstance(error, UserError | YAMLError):
            return str(error)
        return explain_fault(error) or (str(error) if isinstance(error, OSError) else None)

    def _job(self, config: DictConfig) -> float | None:
        """Returns what a sweeper optimises."""
        _set_up_process()
        STARTED.set(time.perf_counter())
        COMMAND_LINE.set(self.arguments)
        runtime = HydraConfig.get()
        self._is_sweep = runtime.mode == RunMode.MULTIRUN
        try:
            settings = self._settings(config)
            # Imported only now, so that --help and a misspelt setting answer without loading torch.
            command = importlib.import_module(f"pretrain.commands.{self.command}")
            with ExitStack() as stack:
                stack.callback(release_leases)
                if model := getattr(settings, "model", None):
                    loader = importlib.import_module("pretrain.model.hf_io")
                    stack.enter_context(loader.remote_code(model.trust_remote_code))
                self._summaries.append(summary := command.run(settings))
            optimised = self._is_sweep and runtime.runtime.choices["hydra/sweeper"] != "basic"
            named = getattr(settings, "run", RunSettings).metric
            return _metric(summary, named) if optimised else None
        except Exception as error:
            self.failures.append(error)
            if not self._is_sweep:
                return None  # `run` raises it, without Hydra's remarks
            if message := self.message(error):  # now, since the rest of a sweep goes on
                tell(f"Error: {message}", "red")
            raise

    def _settings(self, config: DictConfig) -> Any:
        schema = SCHEMAS[self.command]
        if self.command in ("train", "compare"):
            return settings_with_recipe(self.command, config, schema)
        if self.command in ("prepare", "evaluate", "finetune"):
            return named_settings(self.command, config, schema)
        return checked_settings(config, schema)


def _set_up_process() -> None:
    show_log_messages(wanted=is_first_rank())
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def _metric(summary: Summary, name: str) -> float:
    numbers = _numbers(summary)
    require(
        name in numbers,
        f"run.metric is {name}, which this job's summary lacks. For the sweeper to optimise, "
        f"choose from {', '.join(numbers)}, and set hydra.sweeper.direction to suit.",
    )
    return numbers[name]


def _numbers(summary: Summary, prefix: str = "") -> dict[str, float]:
    numbers = dict[str, float]()
    for name, value in summary.items():
        if isinstance(value, dict):
            numbers |= _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            numbers[prefix + name] = value
    return numbers
