"""Quantile regression on the returns that followed, for one fold of the play.

It is in NumPy, with the gradient written out: compiling would take longer than a short run's whole fit.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from fractile.networks.quantile_network import (
    GAPS_TO_OFFSETS,
    LEVELS,
    PROBABILITIES,
    TERMS,
    Inputs,
    QuantileNetwork,
)
from fractile.policies.forecasting.returns import Examples, Indices, Returns
from fractile.system.deadline import Deadline

_BATCH_SIZE = 128
_BLOCK_UPDATES = 25  # Their targets are computed together, as a target network would.
_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.05
_BASELINE_EXAMPLES = 20_000
_MEAN_WINDOW_STEPS = 8, 200
_TARGET_ATOMS = 4
_EXACT = 1e-5  # As a share of the returns' size, which is about what 32 bits can tell.


def trained(
    returns: Returns, starts: Indices, updates: int, generator: np.random.Generator, deadline: Deadline
) -> QuantileNetwork:
    """Trains by AdamW, with a learning rate that decays to 0 by the last update, or by the deadline."""
    sample = returns.examples(
        generator.choice(starts, min(4 * len(starts), _BASELINE_EXAMPLES)), len(returns.steps.row), generator
    )
    network = _with_baseline(QuantileNetwork.initial(sample.inputs.shape[1], generator), sample)
    if np.all(network.units(sample.inputs, np)[1] < _EXACT * np.abs(sample.rewards).mean()):
        return network  # The baseline leaves nothing to learn.
    flat, network = _on_one_array(network)
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    for first in range(0, updates, _BLOCK_UPDATES):
        if (used := deadline.used()) >= 1:
            break
        # Long windows owe little to the network's own errors. Short ones are less noisy, and show sharp changes.
        lengths = generator.geometric(1 / generator.choice(_MEAN_WINDOW_STEPS, _BLOCK_UPDATES * _BATCH_SIZE))
        examples = returns.examples(generator.choice(starts, len(lengths)), lengths, generator)
        location, scale = network.units(examples.inputs, np)
        targets = (completed(network, examples, generator, _TARGET_ATOMS) - location) / scale
        batches = zip(np.split(examples.inputs, _BLOCK_UPDATES), np.split(targets, _BLOCK_UPDATES))
        for count, batch in enumerate(batches, first + 1):
            slope, rate = gradient(network, *batch), _LEARNING_RATE * max(0, 1 - max(count / updates, used))
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            flat *= 1 - rate * _WEIGHT_DECAY
            flat -= rate * (1 - 0.99**count) ** 0.5 / (1 - 0.9**count) * mean / (np.sqrt(square) + 1e-6)
    return network


def gradient(network: QuantileNetwork, inputs: Inputs, targets: Float[np.ndarray, "batch atom"]) -> np.ndarray:
    """The gradient of the mean pinball loss, as one vector: the weights, and then the biases."""
    layers, gaps, quantiles = network.activations(inputs, np)
    below = np.add.reduce(targets.T[:, :, None] < quantiles, axis=0, dtype=np.float32) / targets.shape[1]
    slopes = (below - LEVELS) / np.float32(quantiles.size)
    by_gap = slopes @ GAPS_TO_OFFSETS.T * gaps
    slopes = np.concatenate([slopes.sum(axis=1, keepdims=True), by_gap.sum(axis=1, keepdims=True), by_gap], axis=1)
    weights, biases = list[np.ndarray](), list[np.ndarray]()
    for depth in reversed(range(len(layers))):
        weights.insert(0, (layers[depth].T @ slopes).ravel())
        biases.insert(0, slopes.sum(axis=0))
        if depth:
            slopes = slopes @ network.weights[depth].T * (layers[depth] > 0)
    return np.concatenate(weights + biases)


def completed(
    network: QuantileNetwork, examples: Examples, generator: np.random.Generator, draws: int
) -> Float[np.ndarray, "example draw"]:
    """n-step targets: the observed rewards, plus stratified samples of the network's own distribution."""
    returns, open_ = np.repeat(examples.rewards[:, None], draws, axis=1), np.flatnonzero(examples.discount)
    levels = (np.arange(draws) + generator.random((len(open_), 1))) / draws
    atoms = np.searchsorted(np.cumsum(PROBABILITIES)[:-1], levels)
    following = np.take_along_axis(network(examples.next_inputs[open_], np), atoms, axis=1)
    returns[open_] += examples.discount[open_, None] * following
    return returns


def _on_one_array(network: QuantileNetwork) -> tuple[np.ndarray, QuantileNetwork]:
    """The weights and biases become views of one vector, so that a step is a few operations."""
    arrays = network.weights + network.biases
    flat = np.concatenate([array.ravel() for array in arrays])
    parts = np.split(flat, np.cumsum([array.size for array in arrays]))
    views = tuple(part.reshape(array.shape) for part, array in zip(parts, arrays))
    return flat, replace(network, weights=views[: len(network.weights)], biases=views[len(network.weights) :])


def _with_baseline(network: QuantileNetwork, examples: Examples) -> QuantileNetwork:
    """Least-squares temporal differences (Bradtke and Barto 1996), which also settles what lies past a truncation."""
    terms = examples.inputs[:, :TERMS].astype(float)
    differences = terms - examples.discount[:, None] * examples.next_inputs[:, :TERMS]
    weighted = terms * np.exp(-2 * terms[:, 1:2])  # A sum's variance grows with its span.
    ridge = np.diag([1e-9] + [1e-5] * (TERMS - 1)) * len(terms)
    weights = np.linalg.lstsq(weighted.T @ differences + ridge, weighted.T @ examples.rewards)[0]
    errors = np.abs(examples.rewards - differences @ weights) + (1e-6 * np.abs(examples.rewards).mean() or 1e-9)
    slope = np.linalg.lstsq(terms[:, :2], np.log(errors + 0.1 * errors.mean()))[0][1].clip(0, 2)
    level = np.log(np.sqrt(np.pi / 2) * np.mean(errors / np.exp(slope * terms[:, 1])))
    return replace(
        network, baseline=weights.astype(np.float32)[:, None], log_scale=np.array([[level], [slope]], np.float32)
    )
