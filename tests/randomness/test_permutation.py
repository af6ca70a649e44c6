import numpy as np
import pytest

from pipeflow.randomness import permutation
from pipeflow.randomness.keys import combine, uniform


@pytest.fixture
def feistel_only(monkeypatch):
    monkeypatch.setattr(permutation, "_TABLE_LIMIT", 1)


@pytest.mark.parametrize("power", range(1, 20))
def test_it_is_a_permutation_around_every_power_of_two(power, feistel_only):
    for size in range(max(1, 2**power - 2), 2**power + 3):
        assert np.array_equal(np.sort(permutation.permute(np.arange(size), size, combine(size))), np.arange(size))


@pytest.mark.parametrize("size", [1000, 2**15 + 1, 10**6 + 3, 10**12, 2**63 - 1])
def test_neighbouring_positions_land_evenly_and_independently(size):
    positions = np.arange(min(size, 2000))
    cells = np.array([permutation.permute(positions, size, combine(seed)) / size * 10 for seed in range(100)]).astype(
        int
    )
    for gap in (1, 2, 256):
        counts = np.bincount((cells[:, :-gap] * 10 + cells[:, gap:]).ravel(), minlength=100)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 170  # chi-square, 99 degrees of freedom
    assert np.bincount(cells[:, 0], minlength=10).max() < 25


def test_uniform_draws_are_even_and_differ_by_salt():
    first, second = (uniform(np.arange(100_000), combine(salt)) for salt in (0, 1))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02 and abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
