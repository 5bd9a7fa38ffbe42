import numpy as np
import pytest

from fractile.training.metrics import still_improving

NOISE = np.random.default_rng(0).normal(size=50)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("returns", "rising"),
    [
        (np.arange(50) + NOISE, True),
        (np.minimum(np.arange(50), 25) + NOISE, False),
        (NOISE, False),
        (-np.arange(50) + NOISE, False),
        ([-1200, -1085, -317, -144, -107], True),
        ([-1200, -317, -144, -140, -135], False),
        ([3, 1, 4, 1, 5], False),
        ([1, 2], False),
        ([], False),
    ],
)
def test_only_a_return_that_is_rising_at_the_end_counts(returns, rising, unit):
    rows = [row for value in returns for row in ({"train/return": unit * value}, {"step": 0})]
    assert still_improving(rows) == rising
