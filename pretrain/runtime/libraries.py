"""The settings that libraries keep for a whole process, which a job must hand back to its host."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import datasets
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from transformers import logging as transformers_logging

from pretrain.runtime.allocator import return_freed_memory


@contextmanager
def libraries_restored() -> Iterator[None]:
    """Quieten the libraries as the command line does, and restore their settings afterwards."""
    with ExitStack() as undo:
        undo.callback(_free_memory)
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        undo.enter_context(torch.random.fork_rng(gpus))
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        for kind in (AcceleratorState, GradientState, PartialState):
            undo.callback(_refill, kind._shared_state, dict(kind._shared_state))
            kind._shared_state.clear()

        counting = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
        undo.callback(setattr, datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", counting)
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        if "TRANSFORMERS_VERBOSITY" not in os.environ:
            undo.callback(transformers_logging.set_verbosity, transformers_logging.get_verbosity())
            transformers_logging.set_verbosity_error()
        for library in (datasets, transformers_logging):
            if library.is_progress_bar_enabled():
                undo.callback(library.enable_progress_bar)
                library.disable_progress_bar()
        yield


def _refill(state: dict[str, Any], content: dict[str, Any]) -> None:
    state.clear()
    state.update(content)


def _free_memory() -> None:
    return_freed_memory()
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
