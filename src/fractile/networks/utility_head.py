"""Each action's expected utility of the episode's end, which a policy for the episode's risk maximises."""

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.maths.choice import Scores
from fractile.maths.utilities import Utility
from fractile.networks.readout import Branch
from fractile.networks.torsos import Features


class UtilityHead(eqx.Module):
    """It has outputs of its own. A score read off the head's atoms would round every chance to a whole atom."""

    branch: Branch
    utility: Utility = eqx.field(static=True)

    def outputs(self, features: Features) -> Scores:
        """The actions share the first output, so that most of its noise moves them alike."""
        outputs = self.branch(features, 1)[..., 0]
        return outputs[:, :1] + outputs[:, 1:]

    def expected(self, outputs: Scores, stock: Float[Array, " batch"]) -> Scores:
        """The stock is in its own unit."""
        return self.utility.expected(outputs, stock[:, None])
