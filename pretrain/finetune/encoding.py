"""Examples as token ids. A long sentence is cut; a long list of words is divided among rows."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import regex
import torch
from numpy.typing import NDArray

from pretrain.arrays import IGNORED, Batch
from pretrain.corpus.tokens import text_encoder
from pretrain.finetune.kinds.base import Task
from pretrain.finetune.reading import Example
from pretrain.units.entity_tags import continuing

NOTABLE_SHARE = 0.1  # of tokens that are unknown, or of examples that are cut
_BATCH_EXAMPLES = 1000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]")


class Row(NamedTuple):
    input_ids: NDArray[np.int32]
    token_type_ids: NDArray[np.int32] | None
    labels: NDArray[np.int32]  # one, or one for each slot
    answer_slots: Sequence[int]  # where `labels` has the example's own, in order
    was_cut: bool = False


def encode(examples: list[Example], task: Task, tokenizer: Any, length: int) -> list[Row]:
    ids = {label: index for index, label in enumerate(task.labels)}
    if task.of_tokens:
        return list(_word_rows(examples, ids, task.kind == "entities", tokenizer, length))
    return list(_sentence_rows(examples, ids, tokenizer, length))


def padded(rows: list[Row], pad_id: int) -> Batch:
    def stacked(arrays: Sequence[Any], padding: int) -> torch.Tensor:
        block = np.full((len(arrays), max(map(len, arrays))), padding, dtype=np.int64)
        for line, array in zip(block, arrays, strict=True):
            line[: len(array)] = array
        return torch.from_numpy(block)

    input_ids, segments, labels, *_ = zip(*rows, strict=True)
    batch = {
        "input_ids": stacked(input_ids, pad_id),
        "attention_mask": stacked([np.ones_like(ids) for ids in input_ids], 0),
        "labels": stacked(labels, IGNORED),
    }
    return batch if segments[0] is None else batch | {"token_type_ids": stacked(segments, 0)}


def _array(values: Sequence[int]) -> NDArray[np.int32]:
    return np.array(values, dtype=np.int32)


def _sentence_rows(
    examples: list[Example], ids: dict[str, int], tokenizer: Any, length: int
) -> Iterator[Row]:
    """Through the tokenizer's own template, as `pipeline` will do."""
    for first in range(0, len(examples), _BATCH_EXAMPLES):
        part = examples[first : first + _BATCH_EXAMPLES]
        texts = map(list, zip(*(example.texts for example in part), strict=True))
        encoded = tokenizer(*texts, truncation=True, max_length=length)
        for example, encoding in zip(part, encoded.encodings, strict=True):
            segments = _array(encoding.type_ids) if "token_type_ids" in encoded else None
            label = _array([ids.get(example.labels[0], IGNORED)])
            yield Row(_array(encoding.ids), segments, label, (0,), bool(encoding.overflowing))


def _word_rows(
    examples: list[Example], ids: dict[str, int], of_entities: bool, tokenizer: Any, length: int
) -> Iterator[Row]:
    """Each token is taught its word's tag, since `pipeline` may read any. The first is scored."""
    opening, going_on = (text_encoder(tokenizer, opening_space=each) for each in (True, False))
    room = length - 2
    stand_in = tokenizer.mask_token_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id

    @cache
    def tokens_of(before: str | None, word: str) -> list[int]:
        """As in running text: a token can hold the space before it, and Chinese has none."""
        encoder = going_on if before == "" else opening
        text = (before or "") + word
        return encoder.encode(text, add_special_tokens=False).ids[:room] or [stand_in]

    def row(words: list[tuple[list[int], str]]) -> Row:
        inputs, labels, firsts = [tokenizer.cls_token_id], [IGNORED], []
        for tokens, tag in words:
            firsts.append(len(inputs))
            inputs += tokens
            later = ids.get(continuing(tag) if of_entities else tag, IGNORED)
            labels += [ids.get(tag, IGNORED), *[later] * (len(tokens) - 1)]
        return Row(
            _array([*inputs, tokenizer.sep_token_id]), None, _array([*labels, IGNORED]), firsts
        )

    for example in examples:
        words, used = list[tuple[list[int], str]](), 0
        each_word = map(tokens_of, _spaces_before(example.texts), example.texts)
        for tokens, tag in zip(each_word, example.labels, strict=True):
            if used + len(tokens) > room:
                yield row(words)
                words, used = [], 0
            words.append((tokens, tag))
            used += len(tokens)
        yield row(words)


def _spaces_before(words: list[str]) -> Iterator[str | None]:
    yield None
    for before, word in pairwise(words):
        yield "" if _UNSPACED.search(before[-1:] + word[:1]) else " "
