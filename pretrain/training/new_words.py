"""Adding the words of `tokenizer.new_words` to a tokenizer and to its model."""

from copy import deepcopy
from typing import Any

import torch
from tokenizers import AddedToken
from torch import Tensor, nn

from pretrain.readers.word_lists import list_file, read_lexicon
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.characters import HAN, kind_table
from pretrain.tokenization.export import mark_as_changed

_SETTING = "tokenizer.new_words"


def with_new_words(tokenizer: Any, file: str) -> Any:
    """Make each word of the file one token, unless it is one already. The old ids stay."""
    backend_tokenizer, new = text_tokenizer(tokenizer), dict[str, AddedToken]()
    for word in read_lexicon(list_file(_SETTING, file), _SETTING):
        pieces = backend_tokenizer.encode(f" {word}").ids
        if len(pieces) > 1 or pieces == [tokenizer.unk_token_id]:
            spaced = all(kind_table()[ord(word[end])] != HAN for end in (0, -1))
            spelling = (
                backend_tokenizer.normalizer.normalize_str(word)
                if backend_tokenizer.normalizer
                else word
            )
            new.setdefault(spelling, AddedToken(word, single_word=spaced, lstrip=spaced))
    if tokenizer.add_tokens(list(new.values())):
        mark_as_changed(tokenizer, tokenizer)
    return tokenizer


@torch.no_grad()
def embed_new_words(hf_model: Any, original: Any, extended: Any) -> None:
    """Start each new word's weights as the mean of those of the pieces that it used to be.

    The tables are grown here, since transformers' own resizing spoils an untied or a DeBERTa head.
    """
    config, tables = hf_model.config.get_text_config(), _vocabulary_tables(hf_model)
    added = max(0, len(extended) - config.vocab_size)
    config.vocab_size += added
    backend_tokenizer, known = text_tokenizer(original), set(original.get_vocab().values())
    pieces = {
        index: backend_tokenizer.encode(f" {token.content}").ids
        for index, token in extended.added_tokens_decoder.items()
        if index not in known
    }
    for table, axis in tables:
        rows = table.movedim(axis, 0)
        rows = torch.cat([rows, rows.new_zeros(added, *rows.shape[1:])])
        for index, own in pieces.items():
            rows[index] = rows[own].mean(dim=0)
        table.data = rows.movedim(0, axis).contiguous()
    for module in hf_model.modules():
        if type(module) is nn.Embedding:
            module.num_embeddings = len(module.weight)
        elif type(module) is nn.Linear:
            module.out_features, module.in_features = module.weight.shape


def _vocabulary_tables(hf_model: Any) -> list[tuple[Tensor, int]]:
    """Return each weight whose size follows the vocabulary's, with the axis that does."""
    larger = deepcopy(hf_model.config)
    larger.get_text_config().vocab_size += 1
    with torch.device("meta"):
        grown = type(hf_model)(larger).state_dict()
    tables = {
        id(table): (table, axis)  # a tied weight has two names
        for name, table in hf_model.state_dict(keep_vars=True).items()
        for axis, size in enumerate(table.shape)
        if size != grown[name].shape[axis]
    }
    return list(tables.values())
