"""Each setting of KSMe and MICo changes the metric loss where it should, and nowhere else."""

import jax
import pytest
from numpy_learner import NumpyLearner, shaken
from tiny_agents import CLOCK, agent_for, learner_state, random_batch, vector_task

from fractile.config.settings.learner import LearnerSettings

BASES = {
    "explicit": {"representation": "ksme"},
    "implicit": {"representation": "ksme", "explicit_kernel": False},
    "mico": {"representation": "mico"},
}
CHANGES = {  # Each setting's other value, and the losses that read it.
    "similarity": ("cosine", {"explicit"}),
    "distance": ("cosine", {"implicit"}),
    "representation_beta": (0.6, {"implicit", "mico"}),
    "reward_range": (5.94, {"explicit", "implicit"}),
    "n_step": (3, set(BASES)),
    "representation_terminals": (True, set(BASES)),
    "munchausen": (True, set()),
}


@pytest.mark.parametrize("base", BASES)
def test_each_setting_changes_the_metric_loss_as_the_paper_says(base):
    variants = {"base": {}} | {name: {name: value} for name, (value, _) in CHANGES.items()}
    common = {"head": "scalar", "hidden": (7, 3), "gamma": 0.9} | BASES[base]
    learners = {name: agent_for(vector_task(5, 4), **common | own).learners["active"] for name, own in variants.items()}
    params, target = (shaken(learners["base"].architecture.init(0), seed) for seed in (1, 2))
    batch = random_batch(5, 4)

    def metric_loss(learner, params, target, batch):
        state = learner_state(learner, params, target)
        return learner.losses(state, learner.context(state, batch, CLOCK)).means["metric"]

    losses = jax.jit(lambda *arrays: {name: metric_loss(learner, *arrays) for name, learner in learners.items()})
    found = {name: float(loss) for name, loss in losses(params, target, batch).items()}
    for name, own in variants.items():
        expected = (
            NumpyLearner(LearnerSettings(**common | own), params, target, batch, {}).losses(params)[0]["metric"].mean()
        )
        assert found[name] == pytest.approx(expected, rel=1e-4), name
    changed = {name for name in CHANGES if found[name] != pytest.approx(found["base"], rel=1e-5)}
    assert changed == {name for name, (_, readers) in CHANGES.items() if base in readers}
