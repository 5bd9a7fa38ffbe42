"""One network on one batch of inputs. Each result is computed at most once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float, Int

from fractile.maths.atoms import Atoms, chosen
from fractile.maths.choice import Mask, Scores, best_score, legal_only
from fractile.maths.randomness import KeySequence
from fractile.maths.risk import Blended, Distortion, Risk
from fractile.maths.truncation import pooled
from fractile.maths.value_transform import Transform
from fractile.networks.cost_head import CostHead, Costs
from fractile.networks.critics import Member
from fractile.networks.heads import Head
from fractile.networks.network import Network
from fractile.networks.torsos import Features
from fractile.networks.utility_head import Outlook, UtilityHead
from fractile.timestep import Action, Inputs, Leaves

_TIE_BREAK = 1e-3  # Weight of the mean beside the expected utility. It decides where the utility is flat.
_LEAST_SLOPE = 0.01

Critics = tuple[list["HeadPass"], Int[Array, " batch"]]


@dataclass(eq=False)
class Pass:
    """A forward pass. Values are in the learner's own units. Without `rng` it is deterministic, as a policy is.

    The action axis lists all actions. Where those are too many, it holds one: `evaluated_action`.
    """

    network: Network
    inputs: Inputs
    risk: Risk
    rng: KeySequence | None
    proposer: "Pass | None" = None  # The pass that supplies the quantile levels, if this one does not.
    features_from: Callable[[], Features] | None = None  # Set for a recurrent network, which unrolls a sequence.
    _critics: dict[int, tuple[Action, Critics]] = field(default_factory=dict, init=False)

    @property
    def obs(self) -> Leaves:
        return self.inputs.obs

    @property
    def mask(self) -> Mask:
        return self.inputs.mask

    @cached_property
    def features(self) -> Features:
        if self.features_from is not None:
            return self.features_from()
        if self.network.memory:
            return self.network.with_conditions(self.stepped[1], self.inputs)
        return self.network.features(self.inputs)

    @cached_property
    def stepped(self) -> tuple[Float[Array, "batch state"], Features]:
        return self.network.stepped(self.inputs)

    @cached_property
    def transform(self) -> Transform:
        return self.network.scales.value_transform()

    @cached_property
    def members(self) -> Float[Array, "member batch action"]:
        """The action values of each member of the exploration ensemble."""
        return self.network.members(self.obs, self.features)

    @cached_property
    def candidates(self) -> Mask:
        """The mask of legal actions. With a dataset, only of those that its behaviour policy supports."""
        return self.candidates_within(self.mask)

    def candidates_within(self, mask: Mask) -> Mask:
        behaviour = self.network.behaviour
        return mask if behaviour is None else behaviour.supported(self.obs, self.features, mask)

    @cached_property
    def evaluated_action(self) -> Action:
        return self.best_action() if self.inputs.action is None else self.inputs.action

    @cached_property
    def sampled(self) -> tuple[Action, Float[Array, " batch"] | None]:
        """The action that targets bootstrap from, and any bonus that is added to its value."""
        return self.network.selector.sample(self, self.key("action"))

    @cached_property
    def multipliers(self) -> Float[Array, "batch limit"]:
        """The weight of each cost in the scores."""
        own, scales = self.network.multipliers, self.network.scales
        assert own is not None
        per_unit = own.reward_spread() / (scales.reward_unit() * scales.reward_size)
        return jnp.exp(self.network.log_multipliers(self.inputs)) * per_unit

    @cached_property
    def listed(self) -> list["HeadPass"]:
        return self.network.critic.listed(self)

    @cached_property
    def offset_value(self) -> Float[Array, " batch"] | None:
        """What the reward offset adds to each observation's returns, in the environment's rewards."""
        return None if self.network.offset is None else stop_gradient(self.network.offset.value(self.features))

    def key(self, name: str) -> Array:
        assert self.rng is not None
        return self.rng.key(name)

    def atoms(self, purpose: str = "predict") -> Atoms:
        """Each action's return distribution, with the axes (batch, action, atom)."""
        return pooled([critic.atoms(purpose) for critic in self.listed])

    def means(self, purpose: str = "predict") -> Scores:
        """Each action's value: by the exploration ensemble, where there is one."""
        if self.network.ensemble is not None:
            return self.members.mean(axis=0)
        return _mean([critic.means(purpose) for critic in self.listed])

    def scores(self, risk: Risk | None = None) -> Scores:
        """What the policy maximises: by default, the learner's own risk measure, less the costs of any limits."""
        if self.network.ensemble is not None:
            return self.less_costs(self.means())
        return _mean([critic.scores(risk) for critic in self.listed])

    def less_costs(self, values: Float[Array, "*member batch action"]) -> Float[Array, "*member batch action"]:
        if self.network.multipliers is None:
            return values
        return values - jnp.broadcast_to(_mean([critic.penalty() for critic in self.listed]), values.shape)

    def legal_scores(self) -> Scores:
        """The scores, with -inf for the actions that are no candidates."""
        return legal_only(self.scores(), self.network.actions.axis_mask(self.candidates))

    def best_of(self, values: Scores) -> Float[Array, " batch"]:
        """The maximum of `values` over the candidate actions."""
        return best_score(values, self.network.actions.axis_mask(self.candidates))

    def best_action(self) -> Action:
        return self.network.selector.best_action(self)

    def critics(self, action: Action) -> Critics:
        """Each critic's pass, and the index of these actions on its action axis."""
        if id(action) not in self._critics:
            self._critics[id(action)] = action, self.network.critic.at(self, action)
        return self._critics[id(action)][1]

    def atoms_of(self, action: Action, purpose: str = "predict") -> Atoms:
        """The return distribution of these actions, with the axes (batch, atom)."""
        critics, index = self.critics(action)
        return pooled([critic.atoms(purpose).of(index) for critic in critics])

    def scores_of(self, action: Action) -> Float[Array, " batch"]:
        critics, index = self.critics(action)
        return _mean([chosen(critic.scores(), index) for critic in critics])

    def expected_utility_of(self, action: Action) -> Float[Array, " batch"]:
        critics, index = self.critics(action)
        return _mean([chosen(critic.expected_utility, index) for critic in critics])

    def costs_of(self, action: Action) -> Float[Array, "critic batch limit"]:
        critics, index = self.critics(action)
        return jnp.stack([chosen(critic.expected_costs, index) for critic in critics])

    def evaluating(self, action: Action) -> "Pass":
        """The same pass, with these actions on its action axis."""
        return replace(self, inputs=self.inputs._replace(action=action), features_from=lambda: self.features)

    def in_rewards(self, values: Float[Array, "rows *rest"]) -> Float[Array, "rows *rest"]:
        """Converts returns from the learner's own units to the environment's."""
        return self.shifted(values * self.network.scales.reward_unit(), 1)

    def atoms_in_rewards(self) -> Atoms:
        values, probabilities = self.atoms()
        return Atoms(self.in_rewards(values), probabilities)

    def shifted(self, values: Float[Array, "rows *rest"], sign: int) -> Float[Array, "rows *rest"]:
        if self.offset_value is None:
            return values
        return values + sign * self.offset_value[: len(values)].reshape(-1, *[1] * (values.ndim - 1))

    def head_pass(
        self,
        owner: Network | Member,
        features: Features,
        rng: KeySequence | None,
        proposer: "HeadPass | None" = None,
        rows: int | None = None,
    ) -> "HeadPass":
        """With `rows`, `features` has one row for each pair of `rows` observations and all actions."""
        head = owner.head.through(self.transform)
        return HeadPass(self, head, owner.utility, owner.costs, features, rng, proposer, rows)


@dataclass(eq=False)
class HeadPass:
    """The forward pass of one critic's head. `features` may cover only the first rows of the batch."""

    forward: Pass
    head: Head
    utility: UtilityHead | None
    costs: CostHead | None
    features: Features
    rng: KeySequence | None
    proposer: "HeadPass | None"
    rows: int | None
    _levels: dict[str, Any] = field(default_factory=dict, init=False)

    def levels(self, purpose: str) -> Any:
        if self.proposer is not None:
            return self.proposer.levels(purpose)
        if self.rng is None:
            return self.head.levels(self.features, None, "policy")
        if purpose not in self._levels:
            self._levels[purpose] = self.head.levels(self.features, self.rng.key(purpose), purpose)
        return self._levels[purpose]

    def atoms(self, purpose: str = "predict") -> Atoms:
        return Atoms(*map(self._by_action, self.head.atoms(self.features, self.levels(purpose))))

    def means(self, purpose: str = "predict") -> Scores:
        return self._by_action(self.head.means(self.features, self.levels(purpose)))

    def scores(self, risk: Risk | None = None) -> Scores:
        scores = self._scores_of_returns(self.forward.risk if risk is None else risk)
        return scores if self.costs is None else scores - self.penalty()

    @cached_property
    def expected_costs(self) -> Costs:
        assert self.costs is not None
        return self._by_action(self.costs(self.features))

    def penalty(self) -> Scores:
        """Each action's costs, weighted by their multipliers."""
        return jnp.sum(self.expected_costs * self.forward.multipliers[: len(self.expected_costs), None], axis=2)

    def _scores_of_returns(self, risk: Risk) -> Scores:
        forward, unit = self.forward, self.forward.network.scales.reward_unit()
        if (stock := forward.network.stock) is not None:
            return self.expected_utility + _TIE_BREAK * self.means("choose") * unit / stock.unit()
        if isinstance(risk, Blended):
            return risk.blend(self._scores_of_returns)
        if isinstance(risk, Distortion):
            return self._by_action(self.head.scores(self.features, self.levels("choose"), risk))
        # Other measures, such as a penalty on variance, depend on the unit.
        values, probabilities = self.atoms("choose")
        return forward.shifted(risk.score(Atoms(forward.in_rewards(values), probabilities)), -1) / unit

    @cached_property
    def outlook(self) -> Outlook:
        assert self.utility is not None
        return jax.tree.map(self._by_action, self.utility(self.features))

    @cached_property
    def link_inputs(self) -> tuple[Scores, Scores | float]:
        stock, tracked, outlook = self.forward.network.stock, self.forward.inputs.stock, self.outlook
        assert self.utility is not None and stock is not None and tracked is not None
        return self.utility.link_inputs(outlook, tracked.surplus[: len(outlook.location)] / stock.unit())

    @cached_property
    def expected_utility(self) -> Scores:
        """Each action's expected utility of the whole episode's return, in the stock's unit."""
        assert self.utility is not None
        return self.utility.utility.expected(*self.link_inputs)

    def score_sizes(self) -> Float[Array, " batch"] | float:
        """How large differences in score are at each row, beside those of plain returns. It has no gradient."""
        if self.utility is not None:
            return _LEAST_SLOPE + self.utility.utility.slope(*stop_gradient(self.link_inputs)).mean(axis=1)
        if self.costs is not None:
            return jnp.sqrt(1 + jnp.sum(self.forward.multipliers[: len(self.expected_costs)] ** 2, axis=1))
        return 1.0

    def _by_action(self, values: Array) -> Array:
        return values if self.rows is None else values.reshape(self.rows, -1, *values.shape[2:])


class MemberPass(Pass):
    """One member of a pass's exploration ensemble, as a network that has one atom."""

    def __init__(self, whole: Pass, values: Scores) -> None:
        super().__init__(whole.network, whole.inputs, whole.risk, whole.rng)
        self.features, self._values = whole.features, values

    def atoms(self, purpose: str = "predict") -> Atoms:
        return Atoms.equal(self._values[:, :, None])

    def atoms_of(self, action: Action, purpose: str = "predict") -> Atoms:
        return self.atoms().of(action)

    def means(self, purpose: str = "predict") -> Scores:
        return self._values


def _mean(arrays: list[Array]) -> Array:
    return jnp.stack(arrays).mean(axis=0) if arrays[1:] else arrays[0]
