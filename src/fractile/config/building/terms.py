"""From a learner's settings, and the user's own terms, to all of its loss terms."""

import inspect
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax

from fractile.agents.actor import Actor
from fractile.agents.episode_risk import UtilityDifference
from fractile.agents.learned_actor import ActorObjective, LearnedActor
from fractile.agents.limits import CostDifference
from fractile.agents.targets import Bootstrap, Target
from fractile.agents.terms import (
    Conservative,
    EnsembleDifference,
    LossTerm,
    Representation,
    behaviour_cloning,
    distillation,
    selector_losses,
    temporal_difference,
    time_left,
)
from fractile.config.building.own_parts import Parts
from fractile.config.part_names import name_of
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import warn
from fractile.maths import metrics
from fractile.maths.schedules import Fading, is_on
from fractile.networks.architecture import Architecture, named_arrays


def build_terms(
    settings: LearnerSettings, actor: Actor, target: Target, parts: Parts
) -> Architecture[dict[str, LossTerm]]:
    """The user's are known by their places in `loss_terms`, which name their stored weights."""
    network = actor.architecture.skeleton
    terms: dict[str, LossTerm] = {"td": temporal_difference}
    if "target" not in parts and settings.loss == "q_regression":
        terms = {"td": distillation}
    elif network.ensemble is not None:
        terms["ensemble"] = EnsembleDifference(
            replace(target, double=True) if isinstance(target, Bootstrap) else target
        )
    if isinstance(network.selector, LearnedActor):
        by_lowest = not network.head.offers_distribution
        cloning = Fading(settings.cloning, settings.imitation_steps if is_on(settings.cloning) else 0)
        terms["actor"] = ActorObjective(settings.actor_share, settings.entropy, by_lowest, cloning)
    elif "selector" in parts:
        terms["selector"] = selector_losses
    if network.utility is not None:
        terms["worth"] = UtilityDifference(settings.double)
    if network.costs is not None:
        terms["cost"] = CostDifference(isinstance(target, Bootstrap) and target.double)
    if metric := build_metric(settings):
        discount, terminals = settings.gamma**settings.n_step, settings.representation_terminals
        terms["metric"] = Representation(metric, settings.representation_weight, discount, terminals)
        if not named_arrays(network.torso):
            warn(
                f"representation = {settings.representation} shapes the torso's layers, and this torso has none: the "
                "last width in hidden belongs to the head. Give hidden two widths or more."
            )
    if is_on(settings.cql):
        terms["cql"] = Conservative(Fading(settings.cql, settings.imitation_steps), settings.cql_temperature)
    if network.behaviour is not None:
        terms["behaviour"] = behaviour_cloning
    if network.offset is not None and network.offset.share_left is not None:
        terms["time_left"] = time_left

    own = [part for role, part in parts.items() if role.startswith("loss_terms")]
    for term in own:
        _warn_of_hidden_weights(term)

    def make(seed: int) -> dict[str, LossTerm]:
        def made(index: int, term: Any) -> Any:
            if inspect.isclass(term.func if isinstance(term, partial) else term):
                term = term(
                    network.feature_count, actor.task.actions.count, jax.random.fold_in(jax.random.key(seed), index)
                )
                _warn_of_hidden_weights(term)
            return term if isinstance(term, eqx.Module) else partial(term)  # Only a module's arrays are weights.

        # JAX would sort a plain dict, and the order of a sum changes its last bits.
        return OrderedDict(terms | {str(index): made(index, term) for index, term in enumerate(own)})

    return Architecture(make)


def build_metric(settings: LearnerSettings) -> metrics.Ksme | metrics.Mico | None:
    if settings.representation != "ksme":
        return metrics.Mico(settings.representation_beta) if settings.representation == "mico" else None
    if settings.explicit_kernel:
        return metrics.Ksme(
            metrics.dot if settings.similarity == "dot" else metrics.Pairs.cosine, settings.reward_range
        )
    squared = metrics.squared_distance if settings.distance == "dot" else metrics.squared_angle
    return metrics.Ksme(metrics.implicit_kernel(squared, settings.representation_beta), settings.reward_range)


def _warn_of_hidden_weights(term: Any) -> None:
    """Layers in a closure or a plain object would never move, while their loss falls through the torso."""
    if isinstance(term, eqx.Module) or inspect.isclass(term):
        return
    held = term.keywords if isinstance(term, partial) else getattr(term, "__dict__", {})
    if inspect.isfunction(term):
        found = inspect.getclosurevars(term)
        held = {**found.globals, **found.nonlocals}
    for name, value in held.items():
        if isinstance(value, eqx.Module) and named_arrays(value):
            warn(
                f"The loss term {name_of(term)} uses the weights of {name}, and they are not trained. To train them, "
                f"make the term an equinox.Module with {name} as a field."
            )
