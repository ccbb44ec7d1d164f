"""Entities or phrases from a Hugging Face token-classification model."""

from itertools import accumulate

import torch
from transformers import AutoModelForTokenClassification

from pretrain.arrays import Batch
from pretrain.boundaries.tagged_spans import tagged_spans
from pretrain.errors import require
from pretrain.masking.documents import Tags
from pretrain.model.hf_io import load_as
from pretrain.model.inference import Batching, Row, windows
from pretrain.model.own_forward import pad_id_of
from pretrain.tokenization.encoded import BETWEEN_CHUNKS, Encoded, tags_of_characters
from pretrain.tokenization.saved import config_and_tokenizer

_WINDOW = 256
_MARGIN = 16  # a token is labelled with at least this much context on either side
_BATCHING = Batching(most_rows=16)


class Tagger:
    def __init__(self, name: str) -> None:
        _, self._tokenizer = config_and_tokenizer(name, as_trained=True)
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
        if torch.cuda.is_available():
            self._model.cuda()

    def __call__(self, encoded: Encoded, words: Tags) -> Tags:
        chunks = encoded.text.split(BETWEEN_CHUNKS)
        shifts = accumulate((len(chunk) + len(BETWEEN_CHUNKS) for chunk in chunks), initial=0)
        parts = windows(self._tokenizer, chunks, self._window, _MARGIN, split_special_tokens=True)
        spans_by_chunk = tagged_spans(chunks, parts, self._tag_rows, self._labels.values())
        by_chunk = zip(shifts, spans_by_chunk, strict=False)
        found = [
            (span.start + shift, span.end + shift) for shift, spans in by_chunk for span in spans
        ]
        return tags_of_characters(encoded, found)

    @torch.inference_mode()
    def _tag_rows(self, rows: list[Row]) -> list[list[tuple[str, float]]]:
        def predict(batch: Batch) -> list[list[tuple[str, float]]]:
            best = self._model(**batch).logits.argmax(dim=-1).tolist()
            return [[(self._labels[index], 1.0) for index in row] for row in best]

        return _BATCHING.at_scored_positions(
            rows, pad_id_of(self._model), self._model.device, predict
        )
