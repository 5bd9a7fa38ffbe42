"""The arithmetic that training needs, and the rate at which this machine does it at best."""

import math
import time
from typing import Any

import jax
import jax.numpy as jnp

from fractile.agents.agent import PureAgent
from fractile.config.settings.learner import LearnerSettings
from fractile.networks.architecture import Architecture
from fractile.networks.network import Network
from fractile.timestep import Inputs


def matmul_flops_per_second(side: int = 2_048) -> float:
    """The best of several large float32 products."""
    matrix, multiply, seconds = jnp.ones((side, side), jnp.float32), jax.jit(jnp.matmul), []
    for _ in range(8):
        began = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)


def flops_per_step(agent: PureAgent, settings: LearnerSettings) -> float:
    """The products of plain Q-learning with the active learner's network. Options that add passes are not counted.

    An update is the target's pass, the prediction's, and twice that for the gradient, less the first layer's gradient
    by its input. Only the chosen action's quantiles count, and levels that a batch shares are embedded once.
    """
    architecture = agent.learners["active"].architecture
    actions = agent.task.actions.count
    torso = _torso_products(architecture)

    def weights(part: str) -> int:
        sizes = (math.prod(array.shape) for name, array in architecture.shapes.items() if _is_weight(name, part))
        return sum(sizes)

    hidden, output, embedding = weights(".hidden."), weights(".output.") / actions, weights(".embedding.")
    if settings.head in ("implicit", "proposed"):
        count, shared = settings.quantiles, settings.shared_levels and settings.head == "implicit"

        def head(levels: int, rows: int, outputs: int = 1) -> float:
            return levels * (embedding / (rows if shared else 1) + hidden + outputs * output)

        batch, choosing = settings.batch_size, settings.acting_quantiles or count
        acting = head(choosing, agent.envs, actions)
        target = head(choosing, batch, actions) + head(settings.target_quantiles or count, batch)
        edges = head(count - 1, batch) if settings.head == "proposed" else 0
        learning = target + edges + 3 * head(count, batch) - count * embedding / (batch if shared else 1)
    else:
        acting = hidden + actions * output / (settings.quantiles if settings.head == "table" else 1)
        learning = acting + output + 3 * (hidden + output)
    update = settings.batch_size * (learning + 4 * sum(torso) - sum(torso[:1]))
    return 2 * (sum(torso) + acting + update / agent.schedule.steps_per_update)


def _is_weight(name: str, part: str) -> bool:
    return name.startswith("head.") and part in name and name.endswith(".weight")


def _torso_products(architecture: Architecture[Network]) -> list[int]:
    """Each layer's multiplications for one observation, read from the traced torso."""
    leaves, frames = architecture.skeleton.encoder.spec.leaves, architecture.skeleton.encoder.frames
    stacks = tuple(jax.ShapeDtypeStruct((1, frames, *leaf.shape), leaf.dtype) for leaf in leaves)
    traced = jax.make_jaxpr(lambda params, stacks: architecture.bind(params).features(Inputs(stacks)))(
        architecture.shapes, stacks
    )
    return _products(traced.jaxpr)


def _products(program: Any) -> list[int]:
    counts = []
    for equation in program.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            result, weight = equation.outvars[0].aval, equation.invars[1].aval
            counts.append(result.size * weight.size // result.shape[-1])
        elif branches := equation.params.get("branches"):  # One for each kind of device. The last is the plainest.
            counts += _products(branches[-1].jaxpr)
        elif called := equation.params.get("call_jaxpr"):
            counts += _products(called.jaxpr)
    return counts
