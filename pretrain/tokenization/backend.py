"""The copy of a tokenizer that reads a corpus."""

import json
import re
from typing import Any

from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import PreTokenizer

from pretrain.tokenization.pipelines import has_whole_words

_ROLES = ("mask", "cls", "sep", "pad", "unk", "bos", "eos")


def serialised(backend: Tokenizer) -> str:
    """Return the tokenizer as JSON, without a pre-tokenizer in Python, such as RoFormer's."""
    if not _is_in_python(own := backend.pre_tokenizer):
        return backend.to_str()
    backend.pre_tokenizer = None
    try:
        return backend.to_str()
    finally:
        backend.pre_tokenizer = own


def _is_in_python(pre_tokenizer: object) -> bool:
    return type(pre_tokenizer) is PreTokenizer


def added_special_tokens(tokenizer: Any) -> list[str]:
    """Return the special tokens that have no role in a row, such as `[URL]`."""
    roles = {str(getattr(tokenizer, f"{role}_token")) for role in _ROLES}
    special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return [token for token in special if token not in roles]


def text_tokenizer(tokenizer: Any, opening_space: bool = True) -> Tokenizer:
    """Return a copy of the tokenizer that never truncates or pads.

    It reads `[MASK]` as plain text, and keeps added special tokens such as `[URL]` whole.
    """
    backend = tokenizer.backend_tokenizer
    written = serialised(backend)
    if not opening_space:  # which some put before every text
        written = re.sub('"prepend_scheme":"(always|first)"', '"prepend_scheme":"never"', written)
        written = written.replace('"add_prefix_space":true', '"add_prefix_space":false')
    state = json.loads(written)
    state.update(truncation=None, padding=None, post_processor=None)
    whole = set(added_special_tokens(tokenizer))
    for token in state["added_tokens"]:
        token["special"] &= token["content"] not in whole
    if state["model"]["type"] == "Unigram":
        # SentencePiece models would still match `</s>` and the like as ordinary pieces.
        for index in set(tokenizer.all_special_ids) & set(range(len(state["model"]["vocab"]))):
            if (piece := state["model"]["vocab"][index])[0] not in whole:
                piece[0] = f"\0{index}"
        # One that lies beyond the pieces stays, or the ids of the tokens after it would shift.
        beyond = len(state["model"]["vocab"])
        added = state["added_tokens"]
        state["added_tokens"] = [
            each for each in added if not each["special"] or each["id"] >= beyond
        ]
    if has_whole_words(tokenizer):  # which would find `[SEP]` among its words
        vocabulary = state["model"]["vocab"]
        hidden = set(tokenizer.all_special_tokens) - whole - {tokenizer.unk_token}
        for token in hidden & vocabulary.keys():
            vocabulary[f" {token}"] = vocabulary.pop(token)
        added = state["added_tokens"]
        state["added_tokens"] = [each for each in added if f" {each['content']}" not in vocabulary]
    backend_tokenizer = Tokenizer.from_str(json.dumps(state))
    backend_tokenizer.encode_special_tokens = True
    if _is_in_python(backend.pre_tokenizer):
        backend_tokenizer.pre_tokenizer = backend.pre_tokenizer
    return backend_tokenizer
