"""The papers' formulas in plain NumPy, in double precision. They share no code with fractile."""

import numpy as np
from scipy.special import log_softmax, ndtr, ndtri


def huber(u, kappa=1.0):
    """Not divided by kappa."""
    return np.where(np.abs(u) <= kappa, u**2 / 2, kappa * (np.abs(u) - kappa / 2))


def quantile_loss(predicted, taus, targets, weights, kappa):
    u = targets[:, None, :] - predicted[:, :, None]
    size = huber(u, kappa) / kappa if kappa else np.abs(u)
    return np.sum(weights[:, None, :] * np.abs(taus[:, :, None] - (u < 0)) * size, axis=(1, 2))


def quantile_gradient(predicted, taus, targets, weights, kappa):
    u = targets[:, None, :] - predicted[:, :, None]
    slope = np.clip(u / kappa, -1, 1) if kappa else np.sign(u)
    return -np.sum(weights[:, None, :] * np.abs(taus[:, :, None] - (u < 0)) * slope, axis=2)


def project(values, probabilities, grid):
    """Algorithm 1 of Bellemare et al. 2017, which is mended for an atom that falls on the grid."""
    mass = np.zeros((len(values), len(grid)))
    for item, atom in np.ndindex(values.shape):
        position = (np.clip(values[item, atom], grid[0], grid[-1]) - grid[0]) / (grid[1] - grid[0])
        lower = min(int(position), len(grid) - 2)
        mass[item, lower] += probabilities[item, atom] * (lower + 1 - position)
        mass[item, lower + 1] += probabilities[item, atom] * (position - lower)
    return mass


def distortion(risk, tau):
    name, _, level = risk.partition(":")
    eta = float(level or 0)
    if name == "cvar":
        return eta * tau
    if name == "wang":
        return ndtr(ndtri(tau) + eta)
    if name == "cpw":
        return tau**eta / (tau**eta + (1 - tau) ** eta) ** (1 / eta)
    if name == "pow":
        return tau ** (1 / (1 + eta)) if eta >= 0 else 1 - (1 - tau) ** (1 / (1 - eta))
    assert name == "mean"
    return tau


def distorted_mean(risk, values, probabilities):
    """The mean of the quantile function at distorted levels. Bisection finds the draws that reach each atom."""
    order = np.argsort(values, axis=-1)
    values, probabilities = (np.take_along_axis(array, order, axis=-1) for array in (values, probabilities))
    edges = np.cumsum(probabilities, axis=-1)[..., :-1]
    low, high = np.zeros_like(edges), np.ones_like(edges)
    for _ in range(50):
        middle = (low + high) / 2
        below = distortion(risk, middle) < edges
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.sum(values * np.diff(low, prepend=0, append=1, axis=-1), axis=-1)


def legal(scores, mask):
    return scores if mask is None else np.where(mask, scores, -np.inf)


def scaled_log_policy(scores, mask, temperature):
    """Minus infinity for an illegal action."""
    return temperature * log_softmax(legal(scores, mask) / temperature, axis=-1)


def information_ratio(members, variance, mask=None):
    """For one state: `members` is (member, action)."""
    mask = np.ones(len(variance), bool) if mask is None else mask
    mean, doubt = members.mean(axis=0), members.std(axis=0)
    regret = np.max((mean + 0.1 * doubt)[mask]) - (mean - 0.1 * doubt)
    noise = np.maximum(0.25, variance / variance[mask].mean())
    return regret**2 / (np.log(1 + doubt**2 / noise) + 1e-5)


def wasserstein_slope(at_edges, at_middles, signed):
    """For one state. `signed` is Tianshou's rule."""
    around = [at_middles[0], *at_edges, at_middles[-1]]
    slopes = []
    for i, value in enumerate(at_edges):
        first = -1 if signed and value <= around[i] else 1
        second = -1 if signed and value >= around[i + 2] else 1
        slopes.append(first * (value - at_middles[i]) + second * (value - at_middles[i + 1]))
    return np.array(slopes)


def cosine(x, y):
    return x @ y / (np.linalg.norm(x) * np.linalg.norm(y) + 1e-9)


def angle(x, y):
    return np.arctan2(np.sqrt(max(1 - cosine(x, y) ** 2, 0)), cosine(x, y))


def mico_distance(x, y, beta=0.1):
    return (x @ x + y @ y) / 2 + beta * angle(x, y)


def ksme_kernel(x, y, similarity="dot", explicit=True, distance="dot", beta=0.1):
    if explicit:
        return x @ y if similarity == "dot" else cosine(x, y)
    gap = np.linalg.norm(x - y) if distance == "dot" else angle(x, y)
    return (x @ x + y @ y - beta * gap**2) / 2


def layer_norm(x, gain, shift):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + shift


def relu(x):
    return np.maximum(x, 0)


def convolve(images, kernel, stride=1, padding="valid"):
    """Images are (batch, height, width, channel). "same" is TensorFlow's, which pads more at the far end."""
    side = len(kernel)
    if padding == "same":
        totals = [max(side - (size % stride or stride), 0) for size in images.shape[1:3]]
        images = np.pad(images, [(0, 0), *((total // 2, (total + 1) // 2) for total in totals), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), axis=(1, 2))[:, ::stride, ::stride]
    return np.einsum("bhwcyx,yxco->bhwo", windows.astype(np.float64), kernel)


def slope_along(function, point, direction, step=1e-6):
    """A directional derivative, by central differences."""
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)
