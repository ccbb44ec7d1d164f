"""One call of a command: a single job, a sweep of jobs, or a page of help."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

from pretrain.cache.leases import release_leases
from pretrain.cli.help import command_help
from pretrain.cli.mistakes import explain
from pretrain.config.compose import compose, store_defaults
from pretrain.config.job import Job, Sweep, resolve
from pretrain.config.overrides import for_hydra, key_of, quoted
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.errors import require
from pretrain.reports.terminal import is_first_rank, show_log_messages, tell
from pretrain.settings import as_it_runs, leaves

Summary = dict[str, Any]

_LIBRARY_DEFAULTS = {
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # a request, even for local files
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


@dataclass
class Call:
    """A launcher such as submitit pickles this, and runs `_job_of_hydra` in a new process."""

    command: str
    arguments: list[str]
    failures: list[Exception] = field(default_factory=list)  # of a sweep's jobs
    _summaries: list[Summary] = field(default_factory=list)
    _is_sweep: bool = False

    def run(self) -> Summary:
        _set_up_process()
        if {"-h", "--help"} & set(self.arguments):
            print(command_help(self.command))
            return {}
        self.arguments = for_hydra(self.command, self.arguments)
        flags, overrides = _own_flags().parse_known_args(self.arguments)
        with _hydra_to_ourselves():
            store_defaults(self.command)
            needs_hydra = any(
                each.startswith("-") or key_of(each).startswith("hydra") for each in overrides
            )
            is_sweep = any(key_of(each) == "sweep" for each in overrides)
            if flags.cfg not in (None, "job") or needs_hydra or is_sweep:
                return self._run_through_hydra()
            if flags.config_dir:
                folder = Path(flags.config_dir).expanduser().absolute()
                require(folder.is_dir(), f"--config-dir: there is no folder {flags.config_dir}.")
                overrides.append(f"hydra.searchpath=[{quoted(f'file://{folder}')}]")
            with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
                composition = replace(
                    compose(self.command, overrides), is_only_printed=bool(flags.cfg)
                )
                job = None if composition.starts_a_sweep else resolve(composition)
            if job is None:  # a preset of the user's own has asked for one
                return self._run_through_hydra()
        if flags.cfg:
            print(
                yaml.safe_dump(as_it_runs(job.settings), sort_keys=False, allow_unicode=True),
                end="",
            )
            return {}
        return self._run_job(job, is_optimised=False)

    def _run_through_hydra(self) -> Summary:
        """Let Hydra's own command line run a sweep, or answer one of its other flags."""
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises errors instead of printing them
        sys.argv = [f"pretrain {self.command}", *self.arguments]
        hydra.main(str(CONFIG_FOLDER), self.command, version_base="1.3")(self._job_of_hydra)()
        if self._is_sweep or not (self._summaries or self.failures):
            return {"runs": self._summaries}
        if self.failures:
            raise self.failures.pop()
        return self._summaries[0]

    def _job_of_hydra(self, config: DictConfig) -> float | None:
        """Run one job, and return the number that a sweeper optimises."""
        _set_up_process()
        runtime = HydraConfig.get()
        self._is_sweep = runtime.mode == RunMode.MULTIRUN
        is_optimised = self._is_sweep and runtime.runtime.choices["hydra/sweeper"] != "basic"
        try:
            composition = compose(self.command, list(runtime.overrides.task))
            job = resolve(composition, self._sweep(config) if self._is_sweep else None)
            self._summaries.append(summary := self._run_job(job, is_optimised))
            return _metric(summary, composition.value("run.metric")) if is_optimised else None
        except Exception as error:
            self.failures.append(error)
            if not self._is_sweep:
                return None  # `run` raises it, without Hydra's remarks
            if message := explain(error, self.command):  # now, since the rest of a sweep goes on
                tell(f"Error: {message}", "red")
            raise

    def _sweep(self, config: DictConfig) -> Sweep:
        typed = [each for each in self.arguments if "=" in each and not each.startswith("-")]
        parsed = OverridesParser.create().parse_overrides(typed)
        keys = {each.key_or_group for each in parsed if each.is_sweep_override()}
        keys |= set(map(key_of, HydraConfig.get().sweeper.get("params") or {}))
        is_interpolated = "run" in config and OmegaConf.is_interpolation(config.run, "dir")
        return Sweep(keys, gives_folders="run.dir" in keys or is_interpolated)

    def _run_job(self, job: Job[Any], is_optimised: bool) -> Summary:
        require(
            is_optimised or "run.metric" not in job.typed,
            "run.metric would have no effect: it names what a sweeper such as +sweep=optuna "
            "optimises. Leave it out.",
        )
        # Imported only now, so that --help and a misspelt setting answer without loading torch.
        command = importlib.import_module(f"pretrain.commands.{self.command}")
        with ExitStack() as stack:
            stack.callback(release_leases)
            if model := getattr(job.settings, "model", None):
                loader = importlib.import_module("pretrain.model.hf_io")
                stack.enter_context(loader.remote_code(model.trust_remote_code))
            summary: Summary = command.run(job)
        return summary


def _own_flags() -> argparse.ArgumentParser:
    """Return a parser for those of Hydra's flags that a single job answers itself."""
    parser = argparse.ArgumentParser("pretrain", add_help=False, allow_abbrev=False)
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--resolve", action="store_true")  # what is printed is always resolved
    parser.add_argument("--config-dir", "-cd")
    return parser


@contextmanager
def _hydra_to_ourselves() -> Iterator[None]:
    """Set aside Hydra's state. A program that calls us may use Hydra, which has room for one."""
    kinds = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    instances: dict[Any, Any] = Singleton._instances
    theirs = {kind: instances.pop(kind) for kind in kinds if kind in instances}
    stored = dict(ConfigStore.instance().repo)
    try:
        yield
    finally:
        for kind in kinds:
            instances.pop(kind, None)
        instances |= theirs
        ConfigStore.instance().repo = stored


def _set_up_process() -> None:
    show_log_messages(wanted=is_first_rank())
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def _metric(summary: Summary, name: str) -> float:
    numbers = {key: value for key, value in leaves(summary) if isinstance(value, int | float)}
    require(
        name in numbers,
        f"run.metric is {name}, which this job's summary lacks. For the sweeper to optimise, "
        f"choose from {', '.join(numbers)}, and set hydra.sweeper.direction to suit.",
    )
    return numbers[name]
