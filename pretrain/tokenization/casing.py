"""Whether a given tokenizer lower-cases, whether its vocabulary expects that, and changing it."""

import json
from typing import Any

from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer, Sequence
from transformers import PreTrainedTokenizerFast

_CAPITALISED_SHARE = 0.01


def lowercases(tokenizer: Any) -> bool:
    normaliser = tokenizer.backend_tokenizer.normalizer
    return normaliser is not None and "a" in normaliser.normalize_str("A")


def has_cased_vocabulary(tokenizer: Any) -> bool:
    """Return whether many words have capitals."""
    # Every byte-level vocabulary has each capital by itself, whatever it was trained on.
    shortest = 2 if _is_byte_level(tokenizer) else 1
    words = [word for word in _words_with_case(tokenizer) if len(word) >= shortest]
    return sum(word != word.lower() for word in words) > _CAPITALISED_SHARE * len(words)


def lacks_capitals(tokenizer: Any) -> bool:
    """Return whether the vocabulary has small letters, and could spell no word with a capital."""
    words = _words_with_case(tokenizer)
    return bool(words) and all(word == word.lower() for word in words)


def _words_with_case(tokenizer: Any) -> list[str]:
    """Return the vocabulary's words and pieces. Added and reserved tokens do not count."""
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    if _is_byte_level(tokenizer):  # which writes spaces and bytes as capitals, such as Ġ
        pieces = [token.removeprefix("Ġ") for token in vocabulary]
        pieces = [piece for piece in pieces if piece.isascii()]
    else:
        pieces = [token.removeprefix("##").removeprefix("▁") for token in vocabulary]
    return [piece for piece in pieces if piece.isalpha() and piece.lower() != piece.upper()]


def _is_byte_level(tokenizer: Any) -> bool:
    return "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)


def bert_normaliser(tokenizer: Any) -> BertNormalizer | None:
    """Return BERT's normaliser, if the tokenizer has it alone or among other steps."""
    whole: Any = tokenizer.backend_tokenizer.normalizer
    steps = list(whole) if isinstance(whole, Sequence) else [whole]  # type: ignore[call-overload]
    return next((step for step in steps if isinstance(step, BertNormalizer)), None)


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
