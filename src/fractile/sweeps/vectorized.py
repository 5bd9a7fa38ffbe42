"""The seeds of one cell as one program. Between pauses their states are stacked; at a pause each is an ordinary run."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fractile.agents.agent import AgentState, PureAgent
from fractile.envs.jax_envs import JaxEnvs
from fractile.kernels.xla_options import block_length
from fractile.system.signals import Signals
from fractile.training.loops.compiled_loop import advanced
from fractile.training.progress import Progress
from fractile.training.trainer import Trainer

_CHUNK_SECONDS = 0.1  # A chunk grows until it takes this long.
# The seeds share their counters, so that they share the decision to update, and no branch becomes a selection.
_AXES = AgentState._make([0] * len(AgentState._fields))._replace(steps=None, updates=None)  # type: ignore[arg-type]


def train_together(trainers: Mapping[str, Trainer], progress: Mapping[str, Progress]) -> dict[str, Exception]:
    """Each trainer must have a `CompiledLoop`. Gives the error of each seed that failed; the others go on."""
    going, errors = dict(trainers), {}
    with Signals(enabled=True) as signals:
        while going:
            for name, trainer in list(going.items()):
                try:
                    trainer.record(lambda: signals.received is not None, progress[name])
                    if trainer.finished or trainer.stopped or signals.received:
                        going.pop(name).finish(lambda: signals.received is not None, progress[name])
                except Exception as error:
                    errors[name] = error
                    going.pop(name, None)
            if going and not signals.received:
                team, until_steps = _next_team(going)
                loops: list[Any] = [going[name].loop for name in team]
                for step in _advanced(loops, until_steps, signals):
                    for name in team:
                        progress[name].update(step, going[name].pacing.known_end, "")
    return errors


def _program_key(trainer: Trainer) -> str:
    """Seeds that began at different times may have stored different recipes, and each settles in its own time."""
    return repr((trainer.settings.flat() | {"seed": 0}, trainer.pacing.scheduled().learners))


def _next_team(going: Mapping[str, Trainer]) -> tuple[list[str], int]:
    """The seeds that are furthest behind, and the step at which they pause or catch up with another."""
    last = min(going.values(), key=lambda trainer: trainer.loop.steps)
    steps = {name: trainer.loop.steps for name, trainer in going.items() if _program_key(trainer) == _program_key(last)}
    team = [name for name, step in steps.items() if step == last.loop.steps]
    return team, min([last.next_pause(), *(step for step in steps.values() if step > last.loop.steps)])


def _advanced(loops: list[Any], until_steps: int, signals: Signals) -> Iterator[int]:
    """Gives the step count after each chunk."""
    advance = loops[0].functions.compiled(_all_advanced, loops[0].envs, donated=2)
    step, chunk_steps = loops[0].steps, loops[0].agent.envs
    state, play = _stacked([(loop.state, loop.play) for loop in loops])
    for loop in loops:
        loop.state = loop.play = None  # Frees their memory.
    while step < until_steps and not signals.received:
        began = time.monotonic()
        state, play = advance(state, play, np.int32(min(until_steps, step + chunk_steps)))
        step = int(state.steps)
        chunk_steps *= 2 if time.monotonic() - began < _CHUNK_SECONDS else 1
        yield step
    for index, loop in enumerate(loops):
        loop.state, loop.play = _one_of(state, play, index)


def _all_advanced(agent: PureAgent, envs: JaxEnvs, *arguments: Any) -> tuple[AgentState, Any]:
    return jax.vmap(partial(advanced, agent, envs, block_length()), (_AXES, 0, None), (_AXES, 0))(*arguments)


@jax.jit
def _stacked(seeds: list[tuple[AgentState, Any]]) -> tuple[AgentState, Any]:
    state, play = jax.tree.map(lambda *arrays: jnp.stack(arrays), *seeds)
    return state._replace(steps=state.steps[0], updates=state.updates[0]), play


@jax.jit
def _one_of(state: AgentState, play: Any, index: int) -> tuple[AgentState, Any]:
    own = partial(jax.tree.map, lambda array: array[index])
    counters = {"steps": state.steps, "updates": state.updates}
    return own(state._replace(steps=None, updates=None))._replace(**counters), own(play)  # type: ignore[arg-type]
