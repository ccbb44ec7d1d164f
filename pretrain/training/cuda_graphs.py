"""The optimiser step as a CUDA graph: one launch, where a small model's kernels take hundreds."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pretrain.data.buffer import Layout
from pretrain.data.dataset import RankBatch
from pretrain.training.trainer import PendingStep, StepInputs, Trainer

_MOST_GRAPHS = 16  # steps of any further shapes run kernel by kernel


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: PendingStep


class GraphedTrainer(Trainer):
    """A trainer for one process. A shape's first step runs as usual, and its second is captured."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._graphs: dict[Layout, _Graph | None] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()  # the default stream cannot be captured
        self._rate = torch.zeros((), device=self.accelerator.device)

    def _set_rate(self, rate: float | Tensor) -> None:
        super()._set_rate(self._rate.fill_(rate))  # a number would be fixed in the graph

    def _seed_dropout(self, step: int, micro_batch: int) -> None:
        """Do nothing. A graph can only be seeded as a whole, which `_update` does."""

    def _update(self, batch: RankBatch, inputs: StepInputs) -> PendingStep:
        super()._seed_dropout(batch.step, 0)
        layout = batch.micro_batches.layout
        if layout not in self._graphs:
            if len(self._graphs) < _MOST_GRAPHS:
                self._graphs[layout] = None
            return self._uncaptured(batch, inputs)
        graph = self._graphs[layout] = self._graphs[layout] or self._captured(batch, inputs)
        for static, given in zip(graph.inputs, [batch.micro_batches.data, *inputs], strict=True):
            static.copy_(given, non_blocking=True)
        graph.graph.replay()
        return graph.output._replace(values=graph.output.values.clone())

    def _uncaptured(self, batch: RankBatch, inputs: StepInputs) -> PendingStep:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            pending = super()._update(batch, inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return pending

    def _captured(self, batch: RankBatch, inputs: StepInputs) -> _Graph:
        data = torch.empty_like(batch.micro_batches.data, device=self.accelerator.device)
        batch = batch._replace(micro_batches=replace(batch.micro_batches, data=data))
        inputs, graph = StepInputs(*map(torch.empty_like, inputs)), torch.cuda.CUDAGraph()
        self._allow_capture(True)
        # Thread-local, since the loader's thread goes on pinning memory.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            output = super()._update(batch, inputs)
        self._allow_capture(False)
        return _Graph(graph, [data, *inputs], output)

    def _allow_capture(self, allowed: bool) -> None:
        """Set fused AdamW's flag. It runs the same kernels either way, but warns if left on."""
        for group in self.optimiser.param_groups:
            group["capturable"] = allowed
