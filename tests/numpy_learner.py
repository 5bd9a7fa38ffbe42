"""A learner's losses on vector observations, in plain NumPy, from the papers and the names of its arrays."""

from functools import partial

import from_papers
import numpy as np
from from_papers import legal, relu
from scipy.special import log_softmax, logsumexp, softmax


def shaken(params, seed):
    """Weights under which no two actions, atoms or fractions are alike."""
    rng = np.random.default_rng(seed)
    return {
        name: array if name.startswith("scales.") else np.float32(array + 0.3 * rng.normal(size=array.shape))
        for name, array in params.items()
    }


def pick(per_action, action):
    return per_action[np.arange(len(action)), action]


class NumpyNetwork:
    def __init__(self, settings, params):
        self.settings = settings
        self.params = {name: np.asarray(array, float) for name, array in params.items()}

    def dense(self, name, x, member=...):
        weight, bias = (self.params[f"{name}.{part}"][member] for part in ("weight", "bias"))
        y = x @ weight + np.resize(bias, weight.shape[1])
        if f"{name}.gain" in self.params:
            return from_papers.layer_norm(y, *(self.params[f"{name}.{part}"][member] for part in ("gain", "shift")))
        return y

    def features(self, obs):
        for layer in range(len(self.settings.hidden) - 1):
            obs = relu(self.dense(f"torso.dense.{layer}", obs))
        return obs

    def readout(self, name, x, width, member=...):
        def branch(kind):
            hidden = relu(self.dense(f"{name}.readout.{kind}.hidden", x, member))
            return self.dense(f"{name}.readout.{kind}.output", hidden, member).reshape(*x.shape[:-1], -1, width)

        advantage = branch("advantage")
        if not self.settings.dueling:
            return advantage
        return branch("value") + advantage - advantage.mean(axis=-2, keepdims=True)

    def at_levels(self, features, taus):
        frequencies = self.settings.first_cosine + np.arange(self.settings.cosines)
        embedding = relu(self.dense("head.function.embedding", np.cos(np.pi * frequencies * taus[:, :, None])))
        return self.readout("head.function", features[:, None] * embedding, 1)[..., 0].swapaxes(1, 2)

    def proposal(self, features):
        return softmax(self.dense("head.proposal", features), axis=1)

    def members(self, features):
        return np.stack([self.readout("ensemble", features, 1, i)[..., 0] for i in range(self.settings.ensemble)])

    def atoms(self, features, levels):
        """`levels` are IQN's draws or FQF's widths."""
        settings = self.settings
        if settings.head == "categorical":
            probabilities = softmax(self.readout("head", features, settings.quantiles), axis=-1)
            grid = np.linspace(settings.value_min, settings.value_max, settings.quantiles)
            return np.broadcast_to(grid, probabilities.shape), probabilities
        if settings.head == "proposed":
            values = self.at_levels(features, levels.cumsum(axis=1) - levels / 2)
            return values, np.broadcast_to(levels[:, None], values.shape)
        if settings.head == "implicit":
            values = self.at_levels(features, levels)
        else:
            values = self.readout("head", features, 1 if settings.head == "scalar" else settings.quantiles)
        return values, np.full_like(values, 1 / values.shape[-1])

    def means(self, features, levels):
        return np.sum(np.multiply(*self.atoms(features, levels)), axis=-1)

    def scores(self, features, levels):
        risk = self.settings.risk
        if self.settings.exploration == "information":
            return self.members(features).mean(axis=0)
        if self.settings.head == "implicit":
            return self.means(features, from_papers.distortion(risk, levels))
        return from_papers.distorted_mean(risk, *self.atoms(features, levels))


class NumpyLearner:
    """Whatever takes no gradient is computed once, here. So `losses` can be differentiated by finite differences.

    `draws` holds IQN's levels, by (pass, purpose).
    """

    def __init__(self, settings, params, target_params, batch, draws):
        self.settings, self.batch, self.draws = settings, batch, draws
        self.online, self.target = NumpyNetwork(settings, params), NumpyNetwork(settings, target_params)
        obs, next_obs = (np.asarray(leaves[0][:, 0], float) for leaves in (batch.obs, batch.next_obs))
        self.obs, self.features = obs, {}
        for name, network in (("online", self.online), ("target", self.target)):
            self.features |= {name: network.features(obs), f"{name}_next": network.features(next_obs)}
        self.goal = self.munchausen_target() if settings.munchausen else self.greedy_target()

    def network(self, name):
        return self.online if name.startswith("online") else self.target

    def levels(self, name, purpose):
        if self.settings.head != "proposed":
            return self.draws.get((name, purpose))
        if self.settings.fraction_proposal == "online":
            name = name.replace("target", "online")
        elif self.settings.fraction_proposal == "current" and name.startswith("target"):
            name = "online"
        return self.network(name).proposal(self.features[name])

    def scores(self, name):
        return self.network(name).scores(self.features[name], self.levels(name, "choose"))

    def next_atoms(self):
        values, weights = self.target.atoms(self.features["target_next"], self.levels("target_next", "target"))
        if self.settings.head == "proposed" and self.settings.fraction_weighting == "equal":
            weights = np.full_like(values, 1 / values.shape[-1])
        return values, weights

    def greedy_target(self):
        batch = self.batch
        best = legal(self.scores("online_next" if self.settings.double else "target_next"), batch.next_mask).argmax(1)
        values, weights = (pick(array, best) for array in self.next_atoms())
        return batch.reward[:, None] + batch.discount[:, None] * values, weights

    def munchausen_target(self):
        settings, batch, temperature = self.settings, self.batch, self.settings.munchausen_temperature
        taken = pick(from_papers.scaled_log_policy(self.scores("target"), batch.mask, temperature), batch.action)
        reward = batch.reward + settings.munchausen_scale * np.clip(taken, settings.munchausen_clip, 0)
        log_policy = from_papers.scaled_log_policy(self.scores("target_next"), batch.next_mask, temperature)[..., None]
        policy, (values, weights) = np.exp(log_policy / temperature), self.next_atoms()
        values = np.where(policy > 0, values - log_policy, 0)
        if settings.munchausen_mixture or settings.head == "categorical":
            values, weights = values.reshape(len(values), -1), (policy * weights).reshape(len(values), -1)
        else:
            values, weights = np.sum(policy * values, axis=1), weights[:, 0]
        return reward[:, None] + batch.discount[:, None] * values, weights

    def losses(self, params):
        """The unreduced losses, their weighted total, and each transition's priority."""
        settings, network = self.settings, NumpyNetwork(self.settings, params)
        features, levels = network.features(self.obs), self.levels("online", "predict")
        if settings.exploration == "information":
            td = self.head_loss(network, self.features["online"], levels) | self.ensemble_loss(network, features)
        else:
            td = self.head_loss(network, features, levels)
        others = self.fraction_losses(network) if settings.head == "proposed" else {}
        if settings.representation != "none":
            others["metric"] = self.metric_loss(features), settings.representation_weight
        if settings.cql:
            means = network.means(features, levels)
            penalty = logsumexp(legal(means, self.batch.mask), axis=1) - pick(means, self.batch.action)
            others["cql"] = penalty, settings.cql
        priorities, td_share = sum(td.values()), 1 - others.get("metric", (None, 0))[1]
        weighted = priorities + (settings.mean_weight * settings.quantiles - 1) * td.get("mean", 0)
        total = td_share * np.mean(self.batch.weight * weighted)
        total += sum(weight * values.mean() for values, weight in others.values())
        return td | {name: values for name, (values, _) in others.items()}, total, priorities

    def head_loss(self, network, features, levels):
        settings = self.settings
        values, probabilities = (pick(array, self.batch.action) for array in network.atoms(features, levels))
        if settings.head == "scalar":
            error = np.sum(np.multiply(*self.goal), axis=1) - values[:, 0]
            return {"td": error**2 / 2 if settings.scalar_loss == "squared" else from_papers.huber(error)}
        if settings.head == "categorical":
            logits = pick(network.readout("head", features, settings.quantiles), self.batch.action)
            mass = from_papers.project(*self.goal, values[0])
            return {"cross_entropy": -np.sum(mass * log_softmax(logits, axis=1), axis=1)}
        taus = levels if settings.head == "implicit" else probabilities.cumsum(axis=1) - probabilities / 2
        # The update is the first, so a threshold that falls is still at its start.
        kappa = settings.kappa_start if settings.kappa_decay_steps else settings.kappa
        losses = {"quantile": from_papers.quantile_loss(values, taus, *self.goal, kappa)}
        if settings.mean_weight:
            error = np.sum(np.multiply(*self.goal), axis=1) - np.sum(values * probabilities, axis=1)
            losses["mean"] = error**2 / 2
        return losses

    def ensemble_loss(self, network, features):
        batch, held = self.batch, self.features["online"]
        members = network.members(held + (features - held) / self.settings.ensemble)
        following = (self.network(name).members(self.features[name]) for name in ("online_next", "target_next"))
        total = 0
        for predicted, selecting, evaluating in zip(members, *following):
            target = batch.reward + batch.discount * pick(evaluating, legal(selecting, batch.next_mask).argmax(axis=1))
            total += from_papers.huber(target - pick(predicted, batch.action))
        return {"ensemble": total}

    def fraction_losses(self, network):
        held, held_widths = self.features["online"], self.levels("online", "predict")
        edges = held_widths.cumsum(axis=1)
        at_edges, at_middles = (
            pick(self.online.at_levels(held, taus), self.batch.action)
            for taus in (edges[:, :-1], edges - held_widths / 2)
        )
        signed = self.settings.fraction_rule == "signed"
        slopes = [from_papers.wasserstein_slope(*state, signed) for state in zip(at_edges, at_middles)]
        widths = network.proposal(held)
        return {
            "fraction": (np.sum(slopes * widths.cumsum(axis=1)[:, :-1], axis=1), 1),
            "fraction_entropy": (-np.sum(widths * np.log(widths), axis=1), -self.settings.fraction_entropy),
        }

    def metric_loss(self, features):
        settings, batch, following = self.settings, self.batch, self.features["target_next"]
        between = partial(from_papers.mico_distance, beta=settings.representation_beta)
        if settings.representation == "ksme":
            kernel = {"similarity": settings.similarity, "explicit": settings.explicit_kernel}
            between = partial(from_papers.ksme_kernel, distance=settings.distance, **kernel, **between.keywords)
        errors = []
        for p, q in np.ndindex(len(features), len(features)):
            gap = abs(batch.reward[p] - batch.reward[q])
            immediate = 1 - gap / settings.reward_range if settings.representation == "ksme" else gap
            discount = min(batch.discount[row] or settings.gamma**settings.n_step for row in (p, q))
            if settings.representation_terminals:
                discount = min(batch.discount[p], batch.discount[q])
            target = immediate + discount * between(following[p], following[q])
            errors.append(between(features[p], self.features["target"][q]) - target)
        return from_papers.huber(np.array(errors))
