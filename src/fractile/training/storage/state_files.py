"""An agent's state as named arrays in files. The names are the stored format, however the state is laid out."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fractile.agents.agent import AgentState, PureAgent
from fractile.agents.learner import LearnerState
from fractile.errors import warn
from fractile.networks.architecture import named_arrays, with_arrays
from fractile.replay import sum_tree
from fractile.replay.replay import Replay, ReplayState
from fractile.replay.ring import Columns, Cursor, put
from fractile.replay.samplers import Priorities
from fractile.training.storage.checkpoint import Arrays, Checkpoint

SHARD_BYTES = 128_000_000
# Arrays that early runs of format 1 lack, since they left these weights untrained. They start afresh.
_NEWLY_TRAINED = ("terms.", "optimizers.terms.", "optimizers.complex.")


def host_copy(arrays: dict[str, Array]) -> Arrays:
    """A copy, since the loop goes on to overwrite its arrays in place."""
    return {name: np.array(array) for name, array in arrays.items()}


def state_files(agent: PureAgent, state: AgentState, forecasters: dict[str, Arrays]) -> Iterator[tuple[str, Arrays]]:
    """A policy's file also holds its forecaster, where it has one."""
    yield "counters", host_copy(named_arrays(_counters(state)))
    for name, learner in state.learners.items():
        yield f"policy-{name}", host_copy(learner.policy_params) | forecasters[name]
        yield f"learner-{name}", host_copy(named_arrays(jax.tree.map(storable, _learning(learner))))
    for name, replay in agent.replays.items():
        stored, size = state.replays[name], _shard_slots(replay)
        if own := named_arrays(jax.tree.map(storable, _own_sampler(stored))):
            yield f"sampler-{name}", host_copy(own)
        filled = _filled_slots(replay, stored.cursor)
        for index, first in enumerate(range(0, filled, size)):
            shard = _shard(_columns(stored), first, size)
            yield f"replay-{name}-{index}", {key: np.asarray(array)[: filled - first] for key, array in shard.items()}


def restored_state(agent: PureAgent, fresh: AgentState, checkpoint: Checkpoint) -> AgentState:
    """Fills the fresh state's replays in place."""

    def read(name: str, like: dict[str, Any]) -> dict[str, Any]:
        arrays, wanted = checkpoint.read(name), named_arrays(jax.tree.map(storable, like))
        if not any(key.startswith(_NEWLY_TRAINED) for key in arrays):
            arrays |= (
                new := host_copy({key: array for key, array in wanted.items() if key.startswith(_NEWLY_TRAINED)})
            )
            if any(key.startswith("optimizers.") for key in new):
                warn("This run left a loss term's weights, or complex ones, untrained. From here on they are trained.")
        checkpoint.check(name, arrays, wanted)
        return jax.tree.map(as_before, jax.device_put(with_arrays(like, arrays), may_alias=False), like)

    counters = read("counters", _counters(fresh))
    learners = {}
    for name, learner in fresh.learners.items():
        policy = jax.device_put(checkpoint.policy(name, False, like=learner.params).params, may_alias=False)
        learning = read(f"learner-{name}", _learning(learner))
        online = learning.pop("online")
        learners[name] = LearnerState(policy | online, **learning, average={key: policy[key] for key in online})
    replays = {}
    for name, replay in agent.replays.items():
        columns, first = _columns(fresh.replays[name]), 0
        for index in count():
            if (file := f"replay-{name}-{index}") not in checkpoint.files:
                break
            shard = checkpoint.read(file)
            slots = len(shard.get("action", ()))
            like = {key: jax.ShapeDtypeStruct((slots, *array.shape[1:]), array.dtype) for key, array in columns.items()}
            checkpoint.check(file, shard, like)
            columns, first = jax.block_until_ready(_with_shard(columns, shard, first)), first + slots
        own, sampler = counters["replays"][name], fresh.replays[name].sampler
        if first != (filled := _filled_slots(replay, own["cursor"])):
            raise checkpoint.misfit("replay", f"it has {first:,} slots, and should have {filled:,}")
        if isinstance(sampler, Priorities):
            sampler = Priorities(jax.jit(sum_tree.built)(columns.pop("priority")), own["largest_loss"])
        elif jax.tree.leaves(sampler):
            sampler = read(f"sampler-{name}", _own_sampler(fresh.replays[name]))["state"]
        replays[name] = ReplayState(columns, own["cursor"], sampler)
    restored = {"steps": counters["steps"], "updates": counters["updates"], "episode_stats": counters["scoreboard"]}
    return fresh._replace(learners=learners, replays=replays, **restored)


def _counters(state: AgentState) -> dict[str, object]:
    replays = {
        name: {"cursor": replay.cursor, "largest_loss": (priorities := _priorities(replay)) and priorities.largest_loss}
        for name, replay in state.replays.items()
    }
    return {"steps": state.steps, "updates": state.updates, "scoreboard": state.episode_stats, "replays": replays}


def _learning(learner: LearnerState) -> dict[str, object]:
    online = {name: learner.params[name] for name in learner.average}  # The policy's file has their average.
    return {"target": learner.target, "optimizers": learner.optimizers, "terms": learner.terms, "online": online}


def _priorities(replay: ReplayState) -> Priorities | None:
    return replay.sampler if isinstance(replay.sampler, Priorities) else None


def _own_sampler(replay: ReplayState) -> dict[str, object]:
    return {} if _priorities(replay) else {"state": replay.sampler}


def _columns(replay: ReplayState) -> Columns:
    """The sum tree's leaves count as a column. The rest of it is rebuilt."""
    return replay.columns | ({"priority": priorities.tree[0]} if (priorities := _priorities(replay)) else {})


def _filled_slots(replay: Replay, cursor: Cursor) -> int:
    return min(int(np.max(np.asarray(cursor.position))) + 1, replay.ring.rows) * replay.ring.num_envs


def _is_key(array: Array) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def storable(array: Array) -> Array:
    """A user's optimiser or environment may hold random keys or bfloat16, and NumPy has neither."""
    if _is_key(array):
        return jax.random.key_data(array)
    return array.astype(jnp.float32) if array.dtype == jnp.bfloat16 else array


def as_before(stored: Array, like: Array) -> Array:
    if _is_key(like):
        return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(like))
    return stored if stored.dtype == like.dtype else stored.astype(like.dtype)


def _shard_slots(replay: Replay) -> int:
    return max(1, min(replay.ring.slots, SHARD_BYTES * replay.ring.slots // replay.size_in_bytes()))


@partial(jax.jit, static_argnums=2)
def _shard(columns: Columns, first: Array, size: int) -> Columns:
    return {name: jnp.take(column, first + jnp.arange(size), axis=0, mode="clip") for name, column in columns.items()}


@partial(jax.jit, donate_argnums=0)
def _with_shard(columns: Columns, shard: Columns, first: Array) -> Columns:
    return {name: put(column, first + jnp.arange(len(shard[name])), shard[name]) for name, column in columns.items()}
