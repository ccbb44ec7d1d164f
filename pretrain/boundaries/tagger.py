"""Entities or phrases from a Hugging Face token-classification model."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from transformers import AutoModelForTokenClassification

from pretrain.arrays import Span
from pretrain.boundaries.entity_tags import OUTSIDE, entities, marks_an_entity
from pretrain.errors import require
from pretrain.masking.documents import Tags
from pretrain.model.hf_io import load_as
from pretrain.tokenization.characters import LETTER
from pretrain.tokenization.encoded import BETWEEN_CHUNKS, Encoded, tags_of_characters
from pretrain.tokenization.saved import config_and_tokenizer

_WINDOW = 256
_MARGIN = 16  # a token is labelled with at least this much context on either side
_BATCH = 16

Labelled = tuple[int, int, str]  # characters, and their label


class Tagger:
    def __init__(self, name: str) -> None:
        _, self._tokenizer = config_and_tokenizer(name)
        self._model = load_as(AutoModelForTokenClassification, "a tagger", name)[0].eval()
        self._labels = self._model.config.id2label
        require(
            "O" in self._labels.values(),
            f"masking.tagger: {name} does not mark spans: it has no label O for the text outside "
            "them. Name a model trained for entities or chunks, such as dslim/bert-base-NER.",
        )
        # RoBERTa's first two positions are reserved.
        positions = getattr(self._model.config, "max_position_embeddings", _WINDOW + 2) - 2
        self._window = min(_WINDOW, self._tokenizer.model_max_length, positions)
        self._margin = min(_MARGIN, self._window // 8)
        if torch.cuda.is_available():
            self._model.cuda()

    def __call__(self, encoded: Encoded, words: Tags) -> Tags:
        spans, tags, reached = list[Span](), list[str](), -1  # of the model's own words
        for start, stop, label in sorted(self._label(encoded.text.split(BETWEEN_CHUNKS))):
            # Such models are trained on a word's first piece; what they say of the rest is noise.
            if start < reached or (
                start == reached and (encoded.kinds[start - 1 : start + 1] == LETTER).all()
            ):
                spans[-1] = (spans[-1][0], stop)
            else:
                if BETWEEN_CHUNKS in encoded.text[max(0, reached) : start]:
                    spans.append((start, start))
                    tags.append(OUTSIDE)
                spans.append((start, stop))
                is_a_tag = label == OUTSIDE or (marks_an_entity(label) and label[0].isupper())
                tags.append(label if is_a_tag else f"I-{label}")
            reached = stop
        found = [(spans[first][0], spans[end - 1][1]) for first, end, _ in entities(tags)]
        return tags_of_characters(encoded, found)

    def _label(self, chunks: list[str]) -> Iterator[Labelled]:
        windows = self._tokenizer(
            chunks,
            truncation=True,
            max_length=self._window,
            stride=2 * self._margin,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,
        )
        owners = [-1, *windows["overflow_to_sample_mapping"], -1]
        shifts = [0, *accumulate(len(chunk) + len(BETWEEN_CHUNKS) for chunk in chunks)]
        for number, labels in self._predict(windows["input_ids"]):
            before, owner, after = owners[number : number + 3]
            text = [i for i, part in enumerate(windows.sequence_ids(number)) if part is not None]
            first = self._margin if before == owner else 0
            for index in text[first : len(text) - (self._margin if after == owner else 0)]:
                start, stop = windows["offset_mapping"][number][index]
                if chunks[owner][start:stop].strip():
                    yield start + shifts[owner], stop + shifts[owner], self._labels[labels[index]]

    @torch.inference_mode()
    def _predict(self, windows: list[list[int]]) -> Iterator[tuple[int, Any]]:
        by_length = sorted(range(len(windows)), key=lambda number: len(windows[number]))
        for first in range(0, len(windows), _BATCH):
            numbers = by_length[first : first + _BATCH]
            batch = self._tokenizer.pad(
                {"input_ids": [windows[number] for number in numbers]},
                padding_side="right",
                return_tensors="pt",
            )
            logits = self._model(**batch.to(self._model.device)).logits
            yield from zip(numbers, logits.argmax(dim=-1).tolist(), strict=True)
