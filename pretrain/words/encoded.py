"""A batch of passages in which every token knows the characters that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from pretrain.arrays import Ints, Span, offsets
from pretrain.words.characters import Codes, Kinds, codes_of, kind_table

BETWEEN_PASSAGES = "\0"  # so that no word or phrase runs from one into the next


@dataclass(frozen=True)
class Encoded:
    text: str  # the passages, joined
    ids: Ints  # [tokens]
    starts: Ints  # [tokens]: characters of `text`
    stops: Ints  # [tokens]
    lengths: Ints  # [passages]: in tokens
    annotations: Sequence[Span] = ()  # characters of `text`

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], encoder: Tokenizer, annotations: Sequence[Sequence[Span]] = ()
    ) -> Self:
        encodings = encoder.encode_batch(texts, add_special_tokens=False)
        lengths = np.fromiter(map(len, encodings), np.int64)
        shifts = offsets(np.fromiter(map(len, texts), np.int64) + len(BETWEEN_PASSAGES))
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        bounds = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
        starts, stops = bounds + np.repeat(shifts, lengths)
        return cls(
            BETWEEN_PASSAGES.join(texts) + BETWEEN_PASSAGES,
            np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64),
            starts,
            np.maximum(stops, starts + 1),
            lengths,
            [
                (start + shift, stop + shift)
                for spans, shift in zip(annotations, shifts.tolist(), strict=False)
                for start, stop in spans
            ],
        )

    @cached_property
    def codes(self) -> Codes:
        return codes_of(self.text)

    @cached_property
    def kinds(self) -> Kinds:
        return kind_table()[self.codes]

    @cached_property
    def firsts(self) -> Ints:
        """The first token of each passage that has one."""
        return offsets(self.lengths)[self.lengths > 0]
