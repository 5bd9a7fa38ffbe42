import jax
import numpy as np

from fractile.kernels.clipping import quick_clip


def test_it_equals_the_plain_clip_and_keeps_a_nan():
    x = np.float32([-np.inf, -3, -2, 0, 0.5, 1, 7, np.inf, np.nan])
    np.testing.assert_array_equal(jax.jit(quick_clip)(x, -2.0, 1.0), np.clip(x, -2, 1))
