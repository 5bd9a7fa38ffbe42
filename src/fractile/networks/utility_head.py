"""Each action's expected utility of the episode's end, which a policy for the episode's risk maximises."""

from typing import NamedTuple

import equinox as eqx
import jax
from jax import Array
from jaxtyping import Float

from fractile.maths.choice import Scores
from fractile.maths.utilities import Utility
from fractile.networks.readout import Branch
from fractile.networks.torsos import Features

_LEAST_SCALE = 0.05


class Outlook(NamedTuple):
    """The rest of the episode after each action, as a logistic distribution in the stock's unit."""

    location: Scores
    scale: Scores | None  # None: the utility's own.


class UtilityHead(eqx.Module):
    """Outputs for the expected utility. Reading it off the atoms would round each probability to a whole atom."""

    branch: Branch
    utility: Utility = eqx.field(static=True)
    learns_scale: bool = eqx.field(static=True, default=False)

    def __call__(self, features: Features) -> Outlook:
        """Dueling outputs: the first is shared by all actions, so most of the noise does not change their ranking."""
        outputs = self.branch(features, 1 + self.learns_scale)
        outputs = outputs[:, :1] + outputs[:, 1:]
        return Outlook(outputs[..., 0], _LEAST_SCALE + jax.nn.softplus(outputs[..., 1]) if self.learns_scale else None)

    def link_inputs(self, outlook: Outlook, stock: Float[Array, " batch"]) -> tuple[Scores, Scores | float]:
        """The final surplus's location and sharpness. `stock` is in its own unit."""
        return stock[:, None] + outlook.location, self.utility.sharpness if outlook.scale is None else 1 / outlook.scale
