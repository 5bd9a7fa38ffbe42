import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fractile.maths.schedules import Linear, UpdateSchedule


def test_a_line_holds_its_ends_and_one_of_no_length_is_at_its_end():
    assert_allclose(jax.jit(Linear(1, 0.2, 100))(np.array([-5, 0, 25, 100, 999])), [1, 1, 0.8, 0.2, 0.2], 1e-6)
    assert_allclose(Linear(1, 0.2, 0)(0), 0.2)


@pytest.mark.parametrize("ratio", [Fraction(4), Fraction(5, 2), Fraction(2, 3), Fraction(2_559_999, 256)], ids=str)
def test_updates_are_counted_exactly_in_32_bits_up_to_the_longest_run(ratio):
    schedule, steps = UpdateSchedule(float(ratio), 100), [0, 100, 101, 104, 105, 12_345, 2**24 + 1, 10**9]
    updates = [max(math.floor((step - 100) / ratio), 0) for step in steps]
    assert [schedule.updates_due(step) for step in steps] == updates
    assert jax.jit(schedule.updates_due)(np.int32(steps)).tolist() == updates
    assert jax.jit(schedule.steps_after_warmup)(np.int32(updates)).tolist() == [math.floor(n * ratio) for n in updates]
