"""Keyed randomness: each draw is a hash of what it is for, so nothing has state to save or share.

A row's mask and its place in an epoch therefore come out the same in any process, in any order and
in any batch. A change to the arithmetic changes every mask of every seed.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 6


def key(*parts: int | str) -> int:
    """Return a 63-bit key from a seed and a purpose, such as `key(seed, "dropout", step)`."""
    hashed = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8)
    return int.from_bytes(hashed.digest(), "little") >> 1


def derive(keys: ArrayLike, counters: ArrayLike) -> Keys:
    """Return an unrelated key for each key and counter, by SplitMix64. They are broadcast."""
    steps = np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)
    mixed: Keys = np.asarray(keys, dtype=np.uint64) + steps * _GOLDEN_RATIO
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: Keys, purpose: str) -> NDArray[np.float64]:
    """Draw from [0, 1) for each key, independently of the draws for any other purpose."""
    return (derive(keys, key(purpose)) >> np.uint64(11)).astype(np.float64) * 2.0**-53


def permute(indices: ArrayLike, size: int, keys: ArrayLike) -> NDArray[np.int64]:
    """Return where `indices` land in the shuffle of `range(size)` that each key names.

    A Feistel network shuffles a power of four, and is applied again to whatever lands beyond
    `size`. No table is built, so memory does not depend on `size`.
    """
    values = np.atleast_1d(indices).astype(np.uint64)
    keys = np.broadcast_to(np.asarray(keys, dtype=np.uint64), values.shape)
    # Halves of under three bits would shuffle tiny sets unevenly.
    half = np.uint64(max(3, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    round_keys = derive(keys, np.arange(_FEISTEL_ROUNDS)[:, None])
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low_bits
        for round_key in round_keys[:, pending]:
            left, right = right, left ^ (derive(round_key, right) & low_bits)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
