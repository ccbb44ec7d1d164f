"""The README of an exported model."""

from typing import Any

import yaml

from pretrain.config.train import TrainSettings
from pretrain.model.architectures import longest_row, shape_of
from pretrain.reports.summary import NEVER_PREDICTED_MASKS
from pretrain.runs.privacy import FileNames
from pretrain.settings import as_it_runs

_OF_THIS_MACHINE = ("run", "wandb", "overwrite")
_TEMPLATE = """\
---
library_name: transformers
pipeline_tag: fill-mask
tags: [{config.model_type}, masked-lm]
---

# {shape}

A masked language model of {parameters:,} parameters, trained with `pretrain` and its
`{recipe}` recipe for {steps:,} steps ({tokens:,} tokens, {mask_rate:.1%} of the text masked).
It reads up to {longest} tokens at a time, and reflects the text that it was trained on.

```python
from transformers import pipeline

pipeline("fill-mask", model="path/to/this/folder")({example!r})
```

| Held-out loss | Unigram loss | Accuracy | Targets |
|---|---|---|---|
| {eval_loss:.3f} | {unigram_loss:.3f} | {eval_accuracy:.1%} | {eval_targets:,} |

Losses are in nats, with 15% of the held-out tokens hidden. The unigram loss is that of predicting
the same tokens by frequency.{caution}

## Settings

{settings}
"""


def model_card(settings: TrainSettings, model: Any, tokenizer: Any, summary: dict[str, Any]) -> str:
    values = as_it_runs(settings)
    shown = FileNames(values)({k: v for k, v in values.items() if k not in _OF_THIS_MACHINE})
    # An indented block, which no character in a file name can close.
    lines = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).splitlines()
    return _TEMPLATE.format(
        config=model.config,
        shape=shape_of(model.config),
        longest=longest_row(model.config),
        caution=""
        if summary["fills_blanks"]
        else f" {NEVER_PREDICTED_MASKS} this loss means little.",
        parameters=model.num_parameters(),
        example=f"one of {tokenizer.mask_token} words",
        settings="\n".join(f"    {line}" for line in lines),
        **summary,
    )
