import numpy as np
import pytest

from pretrain.seeding import derive, key, permute, uniform


def test_derive_is_splitmix64():
    assert derive(0, [0, 1]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 1000, 4097])
def test_permute_is_a_permutation(size):
    assert sorted(permute(np.arange(size), size, key(size))) == list(range(size))


def test_every_order_of_a_small_set_is_equally_likely():
    orders = permute(np.tile([0, 1, 2], 12_000), 3, derive(1, np.arange(12_000)).repeat(3))
    _, counts = np.unique(orders.reshape(-1, 3), axis=0, return_counts=True)
    assert counts == pytest.approx([2000] * 6, rel=0.08)


def test_a_huge_set_is_shuffled_without_a_table():
    places = permute(np.arange(4000), 10**15, key("huge"))
    assert np.histogram(places, bins=4, range=(0, 10**15))[0] == pytest.approx([1000] * 4, rel=0.12)


def test_purposes_and_neighbouring_keys_are_uncorrelated():
    keys = derive(key(0), np.arange(100_000))
    first, second = uniform(keys, "first"), uniform(keys, "second")
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.013
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.013
