"""Telling whether a tokenizer can read a text."""

from functools import cache
from typing import Any

from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.pipelines import has_whole_words

_JUDGED_CHARACTERS = 4000  # from a text's start


class UnknownText:
    def __init__(self, tokenizer: Any) -> None:
        self._backend_tokenizer, self._unknown_id = (
            text_tokenizer(tokenizer),
            tokenizer.unk_token_id,
        )
        self._is_unknown = cache(self._is_unknown_character)
        self._knows_by_word = has_whole_words(tokenizer)

    def is_most_of(self, texts: list[str]) -> bool:
        """Return whether over half of the characters, spaces aside, become `[UNK]` or vanish."""
        text = " ".join(texts)[:_JUDGED_CHARACTERS]
        if not (self._knows_by_word or any(map(self._is_unknown, set(text)))):
            return False  # which saves tokenising most texts twice
        encoding, read = self._backend_tokenizer.encode(text), set[int]()
        for token, span in zip(encoding.ids, encoding.offsets, strict=True):
            read.update(range(*span) if token != self._unknown_id else ())
        places = {place for place, character in enumerate(text) if not character.isspace()}
        return len(places - read) > len(places) / 2

    def _is_unknown_character(self, character: str) -> bool:
        if character.isspace():
            return False
        ids = self._backend_tokenizer.encode(2 * character).ids  # at a word's start, and inside it
        return not ids or self._unknown_id in ids
