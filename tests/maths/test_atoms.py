import from_papers
import jax
import numpy as np
from numpy.testing import assert_allclose

from fractile.kernels.projection import plain_shared_out, shared_out
from fractile.maths.atoms import Atoms, backup, project

RNG = np.random.default_rng(0)
ATOMS = Atoms(3 * RNG.normal(size=(2, 3, 5)), RNG.dirichlet(np.ones(5), (2, 3)))


def test_mean_and_variance_weight_each_atom():
    atoms = Atoms(np.array([3.0, -3]), np.array([0.75, 0.25]))
    assert_allclose(jax.jit(lambda atoms: (atoms.mean(), atoms.variance()))(atoms), (1.5, 6.75))


def test_the_backup_moves_the_chosen_actions_atoms_and_keeps_their_probabilities():
    found = jax.jit(lambda atoms: backup(np.array([1.0, 2]), np.array([0.5, 0]), atoms.of(np.array([2, 0]))))(ATOMS)
    assert_allclose(found.values, [1 + 0.5 * ATOMS.values[0, 2], [2] * 5], atol=1e-6)
    assert_allclose(found.probabilities, ATOMS.probabilities[[0, 1], [2, 0]], rtol=1e-6)


def test_quantiles_interpolate_between_sorted_atoms():
    taus = np.array([0, 0.01, 0.3, 0.5, 0.77, 0.99, 1])
    found = np.asarray(jax.jit(Atoms.quantiles)(ATOMS, taus))
    for index in np.ndindex(2, 3):
        order = np.argsort(ATOMS.values[index])
        values, widths = ATOMS.values[index][order], ATOMS.probabilities[index][order]
        assert_allclose(found[index], np.interp(taus, widths.cumsum() - widths / 2, values), atol=1e-5)


def test_projection_keeps_the_mass_of_atoms_on_between_and_beyond_the_grid():
    target = Atoms(np.array([[0, 0.5, -9, 9]]), np.array([[0.1, 0.4, 0.2, 0.3]]))
    assert_allclose(jax.jit(project)(target, np.array([-2.0, 0, 2])), [[0.2, 0.4, 0.4]], rtol=1e-6)


def test_projection_matches_the_papers_algorithm():
    target, grid = Atoms(ATOMS.values[0], ATOMS.probabilities[0]), np.linspace(-3, 4, 8)
    assert_allclose(jax.jit(project)(target, grid), from_papers.project(*target, grid), atol=1e-6)


def test_a_gpu_shares_mass_out_as_a_cpu_does():
    position, mass = np.array([[0, 0.25, 3, 4], [4, 1.5, 1.5, 2.9]], np.float32), np.array([[0.1, 0.2, 0.3, 0.4]] * 2)
    assert_allclose(shared_out(position, mass, 5), plain_shared_out(position, mass, 5), atol=1e-6)
