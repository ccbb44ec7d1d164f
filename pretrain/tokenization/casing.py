"""Whether a given tokenizer lower-cases, whether its vocabulary expects that, and changing it."""

import json
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

_CAPITALISED_SHARE = 0.01


def lowercases(tokenizer: Any) -> bool:
    normaliser = tokenizer.backend_tokenizer.normalizer
    return normaliser is not None and "a" in normaliser.normalize_str("A")


def has_cased_vocabulary(tokenizer: Any) -> bool:
    """Return whether many words have capitals. Added and reserved tokens do not count."""
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    pieces = (token.removeprefix("##").removeprefix("▁") for token in vocabulary)
    # A byte-level vocabulary writes spaces and bytes as capitals, such as Ġ.
    by_bytes = "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)
    words = [p for p in pieces if p.isalpha() and (p.isascii() or not by_bytes)]
    with_case = [word for word in words if word.lower() != word.upper()]
    return sum(word != word.lower() for word in with_case) > _CAPITALISED_SHARE * len(with_case)


def bert_options(tokenizer: Any, lowercase: bool) -> dict[str, bool]:
    """Return BERT's casing options. Unless told, it strips accents when it lower-cases."""
    normaliser = tokenizer.backend_tokenizer.normalizer
    if (strips := normaliser.strip_accents) is None:
        strips = normaliser.lowercase and not has_cased_vocabulary(tokenizer)
    return {"do_lower_case": lowercase, "strip_accents": strips}


def with_casing(tokenizer: Any, lowercase: bool) -> Any:
    """Change the casing, and use the class that keeps any normaliser when it is saved."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    steps = [*_keeping_case(state["normalizer"]), *([{"type": "Lowercase"}] if lowercase else [])]
    state["normalizer"] = {"type": "Sequence", "normalizers": steps}
    kept = ("name_or_path", "model_input_names", "model_max_length", "padding_side")
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(state)),
        **{name: getattr(tokenizer, name) for name in kept},
        **tokenizer.special_tokens_map,
    )


def _keeping_case(step: Any) -> list[Any]:
    match step and step["type"]:
        case None | "Lowercase":
            return []
        case "Sequence":
            return [kept for inner in step["normalizers"] for kept in _keeping_case(inner)]
        case "BertNormalizer":
            strips = step["lowercase"] if step["strip_accents"] is None else step["strip_accents"]
            return [step | {"lowercase": False, "strip_accents": strips}]
        case _:
            return [step]
