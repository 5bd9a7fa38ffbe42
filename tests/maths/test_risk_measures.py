import from_papers
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr, ndtri

from fractile.config.building.risks import risk_from
from fractile.maths.atoms import Atoms

LEVELS = (np.arange(4_000) + 0.5) / 4_000
RNG = np.random.default_rng(0)
ATOMS = Atoms(RNG.normal(size=(2, 3, 7)), RNG.dirichlet(np.ones(7), (2, 3)))


def score(risk, atoms):
    return np.asarray(jax.jit(risk_from(risk).score)(atoms))


def distorted(risk, taus):
    return np.asarray(jax.jit(risk_from(risk).distort)(taus))


def even(values):
    return Atoms(values, np.full_like(values, 1 / len(values)))


@pytest.mark.parametrize(
    ("risk", "expected"), [("cvar:0.25", 0.125), ("wang:-0.75", 0.2979), ("cpw:0.71", 0.4693), ("pow:-2", 0.25)]
)
def test_distorting_levels_and_weighting_atoms_both_give_the_worked_mean_of_a_uniform(risk, expected):
    assert_allclose([distorted(risk, LEVELS).mean(), score(risk, even(LEVELS))], expected, atol=1e-4)


@pytest.mark.parametrize(("risk", "expected"), [("cvar:0.25", -1.271), ("wang:-0.75", -0.75), ("wang:1.5", 1.5)])
def test_worked_scores_of_a_standard_normal(risk, expected):
    assert_allclose(score(risk, even(ndtri(LEVELS))), expected, atol=5e-3)


@pytest.mark.parametrize("risk", ["cvar:0.1", "wang:1.5", "cpw:0.3", "cpw:5", "pow:-2", "pow:3"])
def test_each_measure_matches_its_definition_on_unsorted_uneven_atoms(risk):
    taus = np.linspace(0, 1, 11)
    assert_allclose(distorted(risk, taus), from_papers.distortion(risk, taus), atol=1e-5)
    assert_allclose(score(risk, ATOMS), from_papers.distorted_mean(risk, *ATOMS), atol=1e-4)


@pytest.mark.parametrize("count", [3, 12])
def test_norm_reads_the_quantile_function_at_the_mean_of_uniforms(count):
    draws = np.random.default_rng(0).random((200_000, count)).mean(axis=1)
    taus = np.linspace(0.02, 0.98, 9)
    assert_allclose(distorted(f"norm:{count}", taus), np.quantile(draws, taus), atol=3e-3)
    assert_allclose(score(f"norm:{count}", even(LEVELS**3)), np.mean(draws**3), atol=1e-3)


@pytest.mark.parametrize("risk", ["cvar:1", "wang:0", "cpw:1", "pow:0", "norm:1"])
def test_each_measure_at_its_neutral_level_is_the_mean(risk):
    assert_allclose(score(risk, ATOMS), np.sum(ATOMS.values * ATOMS.probabilities, axis=-1), atol=1e-5)


def test_cvar_of_a_gamble_is_its_worst_outcomes():
    assert_allclose(score("cvar:0.25", Atoms(np.array([3.0, -3]), np.array([0.75, 0.25]))), -3)


@pytest.mark.parametrize("eta", [-5, -0.75, 5])
def test_wang_is_accurate_far_into_both_tails(eta):
    risk, tails = risk_from(f"wang:{eta}"), np.geomspace(1e-7, 0.5, 200)
    taus = np.concatenate([tails, 1 - tails]).astype(np.float32)
    assert_allclose(risk.distort(taus), ndtr(ndtri(taus.astype(float)) + eta), atol=1e-6)
    assert risk.distort(np.float32([0, 1])).tolist() == [0, 1]
