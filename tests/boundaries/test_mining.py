import math
import random
import tracemalloc
from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest

from pretrain.boundaries import similarity
from pretrain.boundaries.collocations import (
    COLLOCATION_COUNT,
    PHRASE_COUNT,
    mine_collocations,
    mine_phrases,
)
from pretrain.boundaries.counting import count_frequent
from pretrain.masking.documents import INSIDE
from pretrain.masking.replacements import NONE, Thesaurus, Words, look_up
from pretrain.seeding import derive
from pretrain.tokenization.decoder import TokenDecoder
from tests.boundaries.support import found, reader, scored_exactly
from tests.support import FAMILIES, PLACES, family_tokenizer, story, word_tokenizer

NOISE = [f"n{index}" for index in range(60)]


def sentences_with(*phrases, count=400):
    rng = random.Random(0)
    return [
        " ".join([*rng.sample(NOISE, 3), rng.choice(phrases), *rng.sample(NOISE, 3)])
        for _ in range(count)
    ]


def similar_to(word, thesaurus, token_decoder):
    hashes = Words.of([token_decoder.backend_tokenizer.encode(word).ids] * 100).hashes
    chosen = set(thesaurus.draw(hashes, np.arange(100) / 100).tolist()) - {NONE}
    return {
        token_decoder.text(thesaurus.words[np.array([index])].tokens).strip() for index in chosen
    }


def test_counting_is_exact_for_frequent_items_in_memory_that_does_not_grow():
    def count(batches):
        def read():
            for batch in range(batches):
                rare = 100 + batch * 10_000 + np.arange(10_000)
                yield derive(0, np.concatenate([rare, np.repeat([1, 2], [30, 70])]))

        tracemalloc.start()
        counts = count_frequent(read, at_least=2, counters=1000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert counts.of(derive(0, [1, 2, 100])).tolist() == [30 * batches, 70 * batches, 0]
        return peak

    assert count(200) < 1.1 * count(10)


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_the_score_is_pmi_at_the_weakest_cut(length):
    rng = random.Random(0)
    lines = [
        rng.choices("abc", [5, 3, 1], k=12) + rng.choice([list("xyxyz"), []]) for _ in range(300)
    ]
    counts = Counter(
        tuple(line[start : start + n])
        for line in lines
        for n in range(1, 6)
        for start in range(len(line) - n + 1)
    )
    total = sum(map(len, lines))
    scored = scored_exactly(reader(" . ".join(map(" ".join, lines))), at_least=11)[length]
    frequent = [ngram for ngram, count in counts.items() if len(ngram) == length and count > 10]
    assert len(scored.hashes) == len(frequent) > 5

    _, hashes = next(reader(*map(" ".join, frequent))()).ngrams(length)
    for ngram, place in zip(frequent, look_up(scored.hashes, hashes), strict=True):
        cuts = (cut for n in range(1, length) for cut in combinations(range(1, length), n))
        apart = max(
            math.prod(counts[ngram[a:b]] / total for a, b in pairwise([0, *cut, length]))
            for cut in cuts
        )
        assert scored.pmi[place] == pytest.approx(math.log(counts[ngram] / total / apart))


def test_mined_phrases_are_the_words_that_go_together():
    phrases = mine_phrases(
        scored_exactly(reader(*sentences_with("hong kong", "ad hoc basis", "solo")), PHRASE_COUNT)
    )
    text = "n1 n2 hong kong n3 solo ad hoc basis n4 hong, kong"
    assert found(phrases, text, "hong", "kong") == ["hong kong", "ad hoc basis"]


@pytest.mark.parametrize(("times", "listed"), [(10, []), (11, ["hong kong"])])
def test_a_collocation_must_be_seen_more_than_10_times(times, listed):
    read = reader(*sentences_with("hong kong", count=times), *NOISE)
    assert (
        found(mine_collocations(scored_exactly(read, COLLOCATION_COUNT), next(read())), "hong kong")
        == listed
    )


def test_the_list_is_cut_where_it_covers_half_of_the_tokens():
    pairs = {f"a{index:02} b{index:02}": 12 + index for index in range(60)}
    read = reader(*(pair for pair, times in pairs.items() for _ in range(times)))
    listed = mine_collocations(scored_exactly(read, COLLOCATION_COUNT), next(read()))
    assert (listed.tags(next(read())) & INSIDE != 0).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_synonyms_keep_the_token_count_and_bring_in_no_unknown_token(family):
    token_decoder = TokenDecoder(family_tokenizer(family))
    thesaurus = similarity.from_synonyms(
        [["qzx", "zxq", "qzxqzx", "ωωω"], ["qzx", "xqz"]], token_decoder
    )
    assert similar_to(" qzx", thesaurus, token_decoder) == {"zxq", "xqz"}
    assert similar_to(" qzxqzx", thesaurus, token_decoder) - {"ωωω"} == set()
    assert token_decoder.unknown_id not in thesaurus.words.tokens


def test_a_cased_tokenizer_replaces_a_capital_by_a_capital():
    token_decoder = TokenDecoder(family_tokenizer("sentencepiece"))
    assert similar_to(
        "Qzx", similarity.from_synonyms([["qzx", "zxq"]], token_decoder), token_decoder
    ) == {"Zxq"}


def test_a_long_group_costs_no_more_than_its_length():
    thesaurus = Thesaurus.from_groups([[[token] for token in range(5000)]])
    assert set(thesaurus.counts) == {32}


def test_words_that_share_contexts_are_neighbours():
    text = story(300)
    tokenizer = word_tokenizer(sorted(set(text.lower().replace(".", " .").split())))
    token_decoder, read = TokenDecoder(tokenizer), reader(text, tokenizer=tokenizer)
    words = similarity.frequent_words(read, token_decoder.unknown_id)
    texts = [token_decoder.text(words.tokens[[index]]) for index in range(len(words))]
    thesaurus = similarity.nearest_neighbours(words, similarity.context_vectors(read, words), texts)
    assert texts[0] == " the"
    neighbours = similar_to("harbour", thesaurus, token_decoder)
    assert len(neighbours) == 5 and neighbours < set(PLACES) - {"harbour"}


@pytest.mark.slow
@pytest.mark.download
def test_neighbours_in_a_named_models_embeddings(hub_tokenizer, monkeypatch):
    from pretrain.boundaries.embeddings import word_vectors

    name = "google/bert_uncased_L-2_H-128_A-2"
    token_decoder = TokenDecoder(hub_tokenizer(name))
    texts = ["monday", "tuesday", "red", "blue", "three", "four", "walked", "ran"]
    words = Words.of([token_decoder.backend_tokenizer.encode(text).ids for text in texts])
    monkeypatch.setattr(similarity, "NEIGHBOURS", 1)
    thesaurus = similarity.nearest_neighbours(words, word_vectors(name, texts), texts)
    assert thesaurus.neighbours.tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
