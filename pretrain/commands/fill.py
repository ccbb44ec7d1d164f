"""`fill`: a model's top predictions for each `[MASK]` in a text."""

from typing import Any

from pretrain.config.commands import FillSettings
from pretrain.config.job import Job
from pretrain.errors import required
from pretrain.evaluation.fill import fill_masks
from pretrain.model.hf_io import load_model
from pretrain.reports.terminal import plain, results, show_table
from pretrain.tokenization.saved import config_and_tokenizer


def run(job: Job[FillSettings]) -> dict[str, Any]:
    settings = job.settings
    usage = "pretrain fill model.from_pretrained=DIR 'text=one of [MASK] words'"
    given = settings.model.from_pretrained, settings.text
    name, text = (required(each, f"fill needs a model and a text: {usage}") for each in given)
    _, tokenizer = config_and_tokenizer(name, settings.tokenizer.lowercase)
    masks = fill_masks(load_model(name), tokenizer, text, settings.top_k)
    results.print(plain(text))
    for number, predictions in enumerate(masks, start=1):
        results.print()
        rows = ([token, f"{probability:6.1%}"] for token, probability in predictions)
        show_table([f"Mask {number}", "Probability"], rows)
    return {"masks": [[{"token": t, "probability": p} for t, p in each] for each in masks]}
