"""Counting a text's n-grams on all cores and ranks, with a result that no division of it changes.

The n-grams to count are those that recur in a sample: all of a short text, or evenly spaced
stretches of a long one. They are then counted exactly, in all of it.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretrain.boundaries import counting
from pretrain.boundaries.collocations import LIST_SHARES, Scored, score, words_of
from pretrain.boundaries.counting import Counts, TokenBlock
from pretrain.boundaries.tags import UnitTags
from pretrain.cache.entries import build_entry, entry_folder, is_ready
from pretrain.cache.workers import Build, run_builds

SAMPLE_TOKENS, _SAMPLE_BLOCKS = 1 << 24, 1024
TASK_TOKENS, _MOST_TASKS = 1 << 23, 1024
_BYTES_A_TOKEN = 4
_LENGTHS = (1, *LIST_SHARES)


def count_and_score(words: UnitTags, at_least: int) -> dict[int, Scored]:
    count = len(words.tags)
    is_whole, sampled = count <= SAMPLE_TOKENS, min(count, SAMPLE_TOKENS)
    least = at_least if is_whole else 2
    builds = {n: partial(_find_candidates, words, n, least) for n in _LENGTHS}
    found = _built("candidates", "Finding the n-grams that recur in", words, least, builds, sampled)
    candidates = {n: _arrays(folder) for n, folder in zip(_LENGTHS, found, strict=True)}
    counted = {n: Counts(each["hashes"], each["counts"]) for n, each in candidates.items()}
    total = int(candidates[1]["total"])
    if not is_whole:
        counted, total = _recounted(words, counted)
    kept = {n: each.counts >= at_least for n, each in counted.items()}
    counted = {n: Counts(hashes[kept[n]], seen[kept[n]]) for n, (hashes, seen) in counted.items()}
    words_in_them = {n: candidates[n]["words"][:, kept[n]] for n in LIST_SHARES}
    return {n: score(words_in_them[n], counted, max(1, total)) for n in LIST_SHARES}


def _sample(words: UnitTags) -> Iterator[TokenBlock]:
    count = len(words.tags)
    if count <= SAMPLE_TOKENS:
        yield from words.by_chunk(0, count)
        return
    for number in range(_SAMPLE_BLOCKS):
        start = count * number // _SAMPLE_BLOCKS
        yield words.block(start, start + SAMPLE_TOKENS // _SAMPLE_BLOCKS)


def _find_candidates(words: UnitTags, length: int, at_least: int, folder: Path) -> None:
    hashes = np.concatenate([block.ngrams(length)[1] for block in _sample(words)])
    hashes.sort()
    total, reach = len(hashes), at_least - 1
    often = hashes[reach:][hashes[reach:] == hashes[: max(0, total - reach)]]
    del hashes
    frequent, counts = np.unique(often, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[: counting.MOST_COUNTERS])
    words_in_them = words_of(
        partial(_sample, words), length, frequent[kept] if length > 1 else often[:0]
    )
    found = {"hashes": frequent[kept], "counts": counts[kept] + reach, "words": words_in_them}
    np.savez(folder / "arrays.npz", total=total, **found)  # type: ignore[arg-type]


def _recounted(words: UnitTags, candidates: dict[int, Counts]) -> tuple[dict[int, Counts], int]:
    def count(start: int, stop: int, folder: Path) -> None:
        counts, total = {n: np.zeros_like(each.counts) for n, each in candidates.items()}, 0
        for block in words.by_chunk(start, stop):
            total += int(block.is_word.sum())
            for length, each in candidates.items():
                counting.add_counts(each.hashes, counts[length], block.ngrams(length)[1])
        np.savez_compressed(folder / "arrays.npz", *counts.values(), np.array(total))

    # Tasks begin where parts do, since no n-gram crosses those.
    edges, end = np.array(words.tags.starts), len(words.tags)
    size = max(TASK_TOKENS, end // _MOST_TASKS)
    cuts = sorted({end, *edges[edges.searchsorted(np.arange(0, end, size))].tolist()})
    builds = {span: partial(count, *span) for span in pairwise(cuts)}
    sums = [*(np.zeros_like(each.counts) for each in candidates.values()), np.zeros((), np.int64)]
    for folder in _built("n-grams", "Counting them in", words, None, builds, size):
        for summed, found in zip(sums, _arrays(folder).values(), strict=True):
            summed += found
    pairs = zip(candidates.items(), sums, strict=False)
    return {n: Counts(each.hashes, summed) for (n, each), summed in pairs}, int(sums[-1])


def _built(
    kind: str,
    title: str,
    words: UnitTags,
    cache_key: object,
    builds: Mapping[Any, Callable[[Path], None]],
    tokens: int,
) -> list[Path]:
    """Build a cache entry with each of the `builds`, which read about `tokens` tokens each."""
    text = words.text
    folders = [entry_folder(kind, [words.key, cache_key, name]) for name in builds]
    build_jobs = [
        Build(
            text.name, _BYTES_A_TOKEN * tokens, partial(build_entry, folder, build, text.location)
        )
        for folder, build in zip(folders, builds.values(), strict=True)
        if not is_ready(folder)
    ]
    run_builds(f"{title} {text.name}", build_jobs, text.settings.workers)
    return folders


def _arrays(folder: Path) -> dict[str, NDArray[Any]]:
    with np.load(folder / "arrays.npz") as arrays:
        return dict(arrays)
