"""What the server that forks a comparison's trials imports, so that no trial has to."""

import gc
from importlib import import_module

from pretrain.objectives.base import AUXILIARY_LOSSES, OBJECTIVES
from pretrain.tasks.kinds.base import TASK_KINDS

_LAZY = (
    "pretrain.comparison.pool",
    "transformers.models.bert.modeling_bert",
    "transformers.models.bert.tokenization_bert",
    "torch._dynamo",
    "matplotlib.backends.backend_agg",
)

for each in (*_LAZY, *OBJECTIVES.values(), *AUXILIARY_LOSSES.values(), *TASK_KINDS.values()):
    import_module(each.partition(":")[0])
# A collection would otherwise visit, and so copy, all that a trial shares with the server.
gc.freeze()
gc.set_threshold(50_000)
