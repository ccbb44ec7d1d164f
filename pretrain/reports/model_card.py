"""The README of an exported model."""

from typing import Any

import yaml

from pretrain.config.commands import FinetuneSettings
from pretrain.config.train import TrainSettings
from pretrain.model.architectures import longest_row, shape_of
from pretrain.reports.summary import NEVER_PREDICTED_MASKS
from pretrain.runs.privacy import FileNames, is_hub_id
from pretrain.settings import Settings, as_it_runs

_OF_THIS_MACHINE = ("run", "wandb", "overwrite")
_MASKED_LM = """\
---
library_name: transformers
pipeline_tag: fill-mask
tags: [{config.model_type}, masked-lm]
{base_model}---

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
the same tokens by frequency.{caution}{overlap}

## Settings

{settings}
"""


_NOTES = {
    "windowed_share": "`pretrain predict` averages its logits over the windows of a longer text.",
    "unlabelled_texts": "It then learnt from a corpus whose labels were given by a model.",
    "folds": "Each `fold-` folder holds one model, and `pretrain predict` averages them.",
}
_CLASSIFIER = """\
---
library_name: transformers
pipeline_tag: {pipeline_tag}
tags: [{config.model_type}]
{base_model}---

# {shape}, fine-tuned

`pretrain` fine-tuned this model on {train_examples:,} examples, for {steps:,} steps. It reads up to
{max_length} tokens at a time. The settings below name its base model under `model.from_pretrained`,
and `config.json` lists its labels.{notes}

```python
from transformers import pipeline

pipeline({pipeline})
```

| {titles} |
|{rule}
| {scores} |

These scores are on {validation_examples:,} validation examples.{overlap}

## Settings

{settings}
"""


def model_card(settings: TrainSettings, model: Any, tokenizer: Any, summary: dict[str, Any]) -> str:
    caution = f" {NEVER_PREDICTED_MASKS} this loss means little."
    values = {
        "longest": longest_row(model.config),
        "caution": "" if summary["fills_blanks"] else caution,
        "parameters": model.num_parameters(),
        "example": f"one of {tokenizer.mask_token} words",
        "overlap": _overlap(summary, "documents"),
    }
    return _MASKED_LM.format_map(summary | values | _common(settings, model))


def classifier_card(
    settings: FinetuneSettings,
    model: Any,
    summary: dict[str, Any],
    titles: dict[str, str],
    pipeline: str,
) -> str:
    values = {
        "pipeline": pipeline.format(model="path/to/this/folder" + "/fold-1" * ("folds" in summary)),
        "notes": "".join(f"\n\n{note}" for key, note in _NOTES.items() if summary.get(key)),
        "pipeline_tag": pipeline.split('"')[1],
        "titles": " | ".join(titles.values()),
        "rule": "---|" * len(titles),
        "scores": " | ".join(f"{summary[name]:.1%}" for name in titles),
        "overlap": _overlap(summary, "examples"),
    }
    return _CLASSIFIER.format_map(summary | values | _common(settings, model))


def _overlap(summary: dict[str, Any], things: str) -> str:
    count = summary["validation_overlap"]
    return f" An overlap flatters them: {count:,} of the {things} were trained on." if count else ""


def _common(settings: Settings, model: Any) -> dict[str, Any]:
    values = as_it_runs(settings)
    shown = FileNames(values)({k: v for k, v in values.items() if k not in _OF_THIS_MACHINE})
    # An indented block, which no character in a file name can close.
    lines = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).splitlines()
    base = values["model"]["from_pretrained"] or ""
    return {
        "config": model.config,
        "shape": shape_of(model.config),
        "settings": "\n".join(f"    {line}" for line in lines),
        # The Hub refuses a card whose base model is not one of its own.
        "base_model": f"base_model: {base.partition('@')[0]}\n" if is_hub_id(base) else "",
    }
