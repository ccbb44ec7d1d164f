"""Loading and saving a Hugging Face tokenizer."""

import copy
import logging
from pathlib import Path
from typing import Any

from tokenizers.normalizers import BertNormalizer
from transformers import AutoTokenizer
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from pretrain.errors import require
from pretrain.model.casing import bert_options, has_cased_vocabulary, lowercases, with_casing
from pretrain.model.hf_io import load_from, source_of

logger = logging.getLogger(__name__)


def load_tokenizer(name: str, lowercase: bool | None = None, legacy: bool = False) -> Any:
    """`lowercase` overrides its casing. `legacy` leaves that to transformers' default."""
    tokenizer = load_from(AutoTokenizer, "a tokenizer", name)
    require(
        hasattr(tokenizer, "backend_tokenizer"),
        f"The tokenizer {name} has no fast version (tokenizer.json). Choose one that has.",
    )
    is_berts = isinstance(tokenizer.backend_tokenizer.normalizer, BertNormalizer)
    if lowercase is None and lowercases(tokenizer) and has_cased_vocabulary(tokenizer):
        # With only a vocab.txt, transformers lower-cases whatever the vocabulary is like.
        is_asked = not is_berts or "do_lower_case" in get_tokenizer_config(source_of(name))
        if is_asked or legacy:
            logger.warning(
                "The vocabulary of %s is cased, but the text is lower-cased%s. %s",
                name,
                ", as its tokenizer asks" if is_asked else ", as when this run began",
                "tokenizer.lowercase=false keeps its case." if is_asked else "A new run keeps it.",
            )
        else:
            logger.info("The vocabulary of %s is cased, so the text keeps its case.", name)
            lowercase = False
    if lowercase is None:
        return tokenizer
    if is_berts:  # in its own class, which older versions of transformers open too
        tokenizer = load_from(
            AutoTokenizer, "a tokenizer", name, **bert_options(tokenizer, lowercase)
        )
    return tokenizer if lowercases(tokenizer) == lowercase else with_casing(tokenizer, lowercase)


def save_tokenizer(folder: Path, tokenizer: Any, longest: int) -> None:
    # So that `truncation=True` cuts text to what the model can read.
    limited = copy.copy(tokenizer)
    limited.model_max_length = longest
    limited.save_pretrained(folder)
