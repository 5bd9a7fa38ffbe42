"""Each action's expected utility of the episode's end, which a policy for the episode's risk maximises."""

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.maths.choice import Scores
from fractile.maths.utilities import Utility
from fractile.networks.readout import Branch
from fractile.networks.torsos import Features


class UtilityHead(eqx.Module):
    """Outputs for the expected utility. Reading it off the atoms would round each probability to a whole atom."""

    branch: Branch
    utility: Utility = eqx.field(static=True)

    def outputs(self, features: Features) -> Scores:
        """Dueling outputs: the first is shared by all actions, so most of the noise does not change their ranking."""
        outputs = self.branch(features, 1)[..., 0]
        return outputs[:, :1] + outputs[:, 1:]

    def expected(self, outputs: Scores, stock: Float[Array, " batch"]) -> Scores:
        """Applies the utility's link function. `stock` is in its own unit."""
        return self.utility.expected(outputs, stock[:, None])
