"""`generate`: continue a text with a `unilm` model."""

from typing import Any

from pretrain.config.commands import GenerateSettings
from pretrain.config.job import Job
from pretrain.errors import required
from pretrain.evaluation.fill import continuation
from pretrain.model.hf_io import load_model
from pretrain.reports.terminal import plain, results
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.saved import config_and_tokenizer


def run(job: Job[GenerateSettings]) -> dict[str, Any]:
    settings = job.settings
    usage = "pretrain generate model.from_pretrained=DIR 'text=It was late.'"
    given = settings.model.from_pretrained, settings.text
    name, text = (required(each, f"generate needs a model and a text: {usage}") for each in given)
    _, tokenizer = config_and_tokenizer(name)
    ids = continuation(load_model(name), tokenizer, text, settings)
    written = TokenDecoder(tokenizer).text(ids).strip()
    results.print(plain(written), soft_wrap=True)
    return {"text": written}
