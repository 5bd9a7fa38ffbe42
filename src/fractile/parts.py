"""What a user's own head or loss term is written against. Pass parts to `fractile.Agent`."""

from fractile.agents.context import Context
from fractile.maths.atoms import Atoms
from fractile.maths.loss import Loss
from fractile.maths.regression import quantile_loss
from fractile.networks.heads import Head

__all__ = ["Atoms", "Context", "Head", "Loss", "quantile_loss"]
