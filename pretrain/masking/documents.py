"""What the masker works on: documents, end to end in flat arrays, and the vocabulary's ids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pretrain.arrays import Flags, Ints, places
from pretrain.errors import require
from pretrain.seeding import Keys, derive

Tags = NDArray[np.uint8]

# A layer of tags marks one kind of unit (word, phrase, ...) with these bits for each token.
JOINED = 1  # it is in the same unit as the token before
INSIDE = 2  # it is in a unit of this kind; in the word layer, punctuation and [UNK] are not
OPENING = 4  # it is the first of a chunk, so nothing before it is its neighbour
_RESERVED = re.compile(r"\[unused\d+\]")


@dataclass(frozen=True)
class Documents:
    """Documents' tokens, end to end. They have no [CLS] or [SEP], so no strategy can mask one."""

    tokens: Ints  # [tokens]
    lengths: Ints  # [documents]
    keys: Keys  # [documents]; a document's mask depends on its key and content alone
    tags: Mapping[str, Tags] = field(default_factory=dict)  # [tokens] for each layer

    @cached_property
    def owners(self) -> Ints:
        """The document that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def positions(self) -> Ints:
        """Each token's place in its document."""
        return places(self.lengths)

    @cached_property
    def token_keys(self) -> Keys:
        return derive(np.repeat(self.keys, self.lengths), self.positions)

    def unit_starts(self, unit_kinds: tuple[str, ...]) -> Flags:
        """Flag each unit's first token. Units of different kinds merge where they overlap."""
        starts = np.ones(len(self.tokens), dtype=bool)
        for kind in unit_kinds:
            starts &= self.tags[kind] & JOINED == 0
        # The end of a row can cut a unit, whose two parts are then units of their own.
        starts[self.positions == 0] = True
        return starts


def special_ids_of(tokenizer: Any) -> set[int]:
    added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
    return {*tokenizer.all_special_ids, *added}


def pair_separators_of(tokenizer: Any) -> int:
    """Count the separators between a pair's texts. RoBERTa has two, where BERT has one."""
    return max(1, int(tokenizer.num_special_tokens_to_add(pair=True)) - 2)


@dataclass(frozen=True)
class Vocabulary:
    mask_id: int
    pad_id: int
    cls_id: int
    sep_id: int
    ordinary_ids: Ints  # what a random replacement is drawn from
    spellings: Sequence[str] = field(default=(), repr=False)  # by id, for a user's own rule
    pair_separators: int = 1
    marks_segments: bool = True  # whether the tokenizer gives a pair segment ids

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> Self:
        for role in ("mask", "pad", "cls", "sep"):
            require(
                getattr(tokenizer, f"{role}_token_id") is not None,
                f"The tokenizer {tokenizer.name_or_path} has no {role} token. Use a masked "
                "language model's tokenizer, or leave tokenizer.name unset to train one.",
            )
        special = special_ids_of(tokenizer)
        tokens = {token_id: token for token, token_id in tokenizer.get_vocab().items()}
        ordinary = sorted(
            token_id
            for token_id, token in tokens.items()
            if token_id not in special and not _RESERVED.fullmatch(token)
        )
        require(
            ordinary,
            f"The tokenizer {tokenizer.name_or_path} holds only special tokens. Check that the "
            "folder has its tokenizer.json or vocab.txt.",
        )
        return cls(
            mask_id=tokenizer.mask_token_id,
            pad_id=tokenizer.pad_token_id,
            cls_id=tokenizer.cls_token_id,
            sep_id=tokenizer.sep_token_id,
            ordinary_ids=np.array(ordinary, dtype=np.int64),
            spellings=[tokens.get(each, "") for each in range(max(tokens) + 1)],
            pair_separators=pair_separators_of(tokenizer),
            marks_segments=any(tokenizer("a", "a").get("token_type_ids", ())),
        )
