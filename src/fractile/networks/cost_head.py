"""Each action's expected discounted costs, one for each limit."""

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.networks.readout import Branch
from fractile.networks.torsos import Features

Costs = Float[Array, "batch action limit"]


class CostHead(eqx.Module):
    branch: Branch
    limits: int = eqx.field(static=True)

    def __call__(self, features: Features) -> Costs:
        """Dueling outputs: the first group is shared by all actions, and takes most of a rare cost's noise."""
        outputs = self.branch(features, self.limits)
        return outputs[:, :1] + outputs[:, 1:]
