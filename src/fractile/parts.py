"""What a user's own parts are written against. Pass parts to `fractile.Agent`."""

from fractile.agents.context import Context
from fractile.agents.forward import Pass
from fractile.agents.selectors import Selector
from fractile.maths.atoms import Atoms
from fractile.maths.loss import Loss
from fractile.maths.regression import quantile_loss
from fractile.maths.risk import Risk
from fractile.networks.architecture import untrained
from fractile.networks.cores import Core
from fractile.networks.heads import Head
from fractile.replay.samplers import Sampler, Transitions

__all__ = [
    "Atoms",
    "Context",
    "Core",
    "Head",
    "Loss",
    "Pass",
    "Risk",
    "Sampler",
    "Selector",
    "Transitions",
    "quantile_loss",
    "untrained",
]
