"""The formulas behind continuous actions, against plain forms."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from device_forms import DEVICES, form_for
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest, norm

from fractile.agents.exploration import ActorNoise
from fractile.errors import FractileError
from fractile.maths.action_distribution import SquashedNormal
from fractile.maths.atoms import Atoms
from fractile.maths.randomness import KeySequence
from fractile.maths.truncation import pooled, truncated
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.task import Task


@pytest.mark.parametrize("device", DEVICES)
def test_truncation_keeps_the_atoms_that_a_sort_would(device):
    values = np.random.default_rng(0).normal(size=(2, 6, 25)).astype(np.float32)
    with form_for(device):
        kept = truncated(pooled([Atoms.equal(jnp.asarray(own)) for own in values]), 0.08)
    for row, (own, probabilities) in enumerate(zip(*map(np.asarray, kept))):
        np.testing.assert_array_equal(np.sort(own[probabilities > 1e-4]), np.sort(values[:, row].ravel())[:46])
        np.testing.assert_allclose(probabilities[probabilities > 1e-4], 1 / 46, rtol=1e-4)


def test_truncation_splits_an_atom_and_shares_the_loss_among_ties():
    atoms = Atoms(jnp.array([[3.0, 1, 3, 5, 9]]), jnp.array([[0.2, 0.3, 0.4, 0.1, 0]]))
    np.testing.assert_allclose(truncated(atoms, 0.4).probabilities, [[1 / 6, 1 / 2, 1 / 3, 0, 0]], atol=1e-6)


def test_the_density_is_that_of_the_squashed_draw_and_stays_finite_at_the_bounds():
    noise, mean, spread = np.array([[0.3, -1.2]], np.float32), np.array([[0.5, -0.2]], np.float32), 0.7
    action, log_density = SquashedNormal(mean, np.full((1, 2), np.log(spread), np.float32)).sample_and_log_prob(noise)
    density = norm.pdf(np.arctanh(action), mean, spread) / (1 - np.asarray(action) ** 2)
    assert log_density[0] == pytest.approx(np.log(density).sum(), abs=1e-4)
    assert np.isfinite(SquashedNormal(100 * mean, 0 * mean).sample_and_log_prob(noise)[1])


def test_every_fourth_env_holds_its_noise_and_warm_up_is_even():
    def draws(step):
        forward = SimpleNamespace(obs=(np.zeros(400),), rng=KeySequence(jnp.uint32(1), step))
        forward.mask, forward.network = None, SimpleNamespace(actions=spec_of([0, 0], [1, 1]))
        return ActorNoise(4).in_warmup(forward, forward.rng.key("a"))

    actions = np.asarray(jax.vmap(draws)(400 * jnp.arange(5)))
    assert kstest(actions[1].ravel(), "uniform", (-1, 2)).pvalue > 0.01
    np.testing.assert_array_equal((actions[0] == actions[3]).all(axis=1), np.arange(400) % 4 == 0)
    assert not (actions[3] == actions[4]).any()


def spec_of(low, high, dtype=np.float64):
    return Task.of(spaces.Discrete(1), spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)).actions


@given(st.floats(-1e4, 1e4), st.floats(1e-2, 1e4), st.sampled_from([np.float16, np.float32, np.float64]))
def test_an_action_never_leaves_its_bounds(low, width, dtype):
    spec, ends = spec_of([low, 0.1], [low + width, 0.3], dtype), np.float32([[-1, 1], [1, -1]])
    for actions in (spec.actions(ends), np.asarray(spec.actions(ends, jnp))):
        assert ((np.array(spec.low) <= actions) & (actions <= np.array(spec.high))).all()
    assert spec.actions(ends).dtype == dtype


def test_actions_and_numbers_are_inverse_and_a_dimension_may_be_fixed():
    spec = spec_of([-3, 5, 100], [1, 5, 300])
    np.testing.assert_allclose(spec.action([0.5, 0.3, -0.5]), [0, 5, 150])
    np.testing.assert_allclose(spec.numbers([[0, 5, 150]], 1), [[0.5, 0, -0.5]])
    with pytest.raises(FractileError, match=r"action\[2\] is 99, outside"):
        spec.numbers([[0, 5, 99]], 1)


@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_infinite_bounds_are_refused_by_their_dimension(high):
    with pytest.raises(FractileError, match=r"action\[1, 0\] runs from 0 to .* finite bounds"):
        spec_of([[0], [0]], [[1], [high]])


def test_a_tables_actions_are_read_by_their_names_in_any_case():
    one, two = (
        FactoredActions((), (0,), (4,), "float64", ("Price",)),
        FactoredActions((2,), (0, 0), (4, 8), "float64", ("Price", "Ad")),
    )
    frame = pd.DataFrame({"ad": [0, 8], "price": [1, 2]})
    for form in (frame, frame.price, [1, 2]):
        assert one.numbers(form, 2).tolist() == [[-0.5], [0]]
    assert two.numbers(frame.iloc[0], 1).tolist() == [[-0.5, -1]] and two.action([0, 1]) == {"Price": 2, "Ad": 8}
    with pytest.raises(FractileError, match="2 actions, one for each observation"):
        one.numbers(3, 2)
