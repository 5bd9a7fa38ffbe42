"""The array shapes in the source's annotations are true.

Checking slows every call, so it has a process of its own. There each golden run's agent is only traced.
"""

import os
import subprocess
import sys

import pytest

CHECKED = ["fractile.agents", "fractile.networks", "fractile.replay", "fractile.maths", "fractile.kernels"]


@pytest.mark.long
def test_every_agent_acts_and_learns_with_the_shapes_that_are_annotated():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr[-3_000:]


def trace_every_agent():
    import contextlib

    import jax
    import pytest
    from fixtures.make_golden import CASES
    from jaxtyping import TypeCheckError

    from fractile.agents.probe import probe
    from fractile.maths.atoms import Atoms, backup
    from fractile.maths.randomness import KeySequence
    from fractile.timestep import VectorStep
    from fractile.training.plan import plan_run
    from fractile.training.request import Request

    def everything(agent):
        state, task, flags = agent.init(0, agent.initial_params(0)), agent.task, jax.numpy.ones(agent.num_envs, bool)
        obs = tuple(jax.numpy.zeros((agent.num_envs, *leaf.shape), leaf.dtype) for leaf in task.observations.leaves)
        mask = jax.numpy.ones((agent.num_envs, task.actions.count), bool) if task.masked else None
        step = VectorStep(flags, 1.0 * flags, flags, flags, obs, mask, flags, obs, mask)
        _, action = agent.act(
            agent.acting_params(state), agent.start_episodes(), step, KeySequence(state.seed, state.steps)
        )
        return probe(agent, agent.update(agent.observe(state, step, action, action)))

    # Another case has the parts of these two. Tables would need their datasets.
    for env, settings in (case for name, case in CASES.items() if case[0] and name not in ("m-iqn", "ksme-iqn")):
        with contextlib.ExitStack() as stack:
            given = {name: value for name, value in settings.items() if name not in ("agent", "dataset")}
            agent = plan_run(Request.of(env, settings["agent"], given), None, stack).agent
        jax.eval_shape(lambda agent=agent: everything(agent))
    with pytest.raises(TypeCheckError):  # The checks are on.
        backup(jax.numpy.zeros(3), jax.numpy.zeros(1), Atoms.equal(jax.numpy.zeros((3, 2))))


if __name__ == "__main__":
    from beartype import BeartypeConf, beartype
    from jaxtyping import install_import_hook

    checker = beartype(conf=BeartypeConf(is_pep484_tower=True))  # An int will do for a float.
    with install_import_hook(CHECKED, "__main__.checker"):
        trace_every_agent()
