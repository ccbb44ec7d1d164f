"""Adding a domain's words to an existing vocabulary, and to the model that goes with it."""

from typing import Any

import torch
from tokenizers import AddedToken

from pretrain.corpus.tokens import text_encoder
from pretrain.units.characters import HAN, kind_table
from pretrain.units.lists import list_file, read_lexicon

_SETTING = "tokenizer.new_words"


def with_new_words(tokenizer: Any, file: str) -> Any:
    """Each word becomes one token, unless it is one already. The old ids stay as they are."""
    encoder, new = text_encoder(tokenizer), dict[str, AddedToken]()
    for word in read_lexicon(list_file(_SETTING, file), _SETTING):
        pieces = encoder.encode(f" {word}").ids
        if len(pieces) > 1 or pieces == [tokenizer.unk_token_id]:
            spaced = all(kind_table()[ord(word[end])] != HAN for end in (0, -1))
            spelling = encoder.normalizer.normalize_str(word) if encoder.normalizer else word
            new.setdefault(spelling, AddedToken(word, single_word=spaced, lstrip=spaced))
    tokenizer.add_tokens(list(new.values()))
    return tokenizer


@torch.no_grad()
def embed_new_words(stock: Any, original: Any, extended: Any) -> None:
    """A new word starts as the mean of the pieces that it used to be."""
    if len(extended) > stock.config.vocab_size:
        stock.resize_token_embeddings(len(extended), mean_resizing=False)
    encoder, decoder = text_encoder(original), stock.get_output_embeddings()
    known = set(original.get_vocab().values())
    for index, token in extended.added_tokens_decoder.items():
        if index not in known:
            pieces = encoder.encode(f" {token.content}").ids
            for table in (stock.get_input_embeddings().weight, decoder.weight, decoder.bias):
                if table is not None:
                    table[index] = table[pieces].mean(dim=0)
