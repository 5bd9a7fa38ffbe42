import contextlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from shipping_parts import SMALL

import fractile
from fractile.sweeps.vectorized import train_together
from fractile.training.launch import launch
from fractile.training.progress import Progress
from fractile.training.request import Request

SETTINGS = {name: value for name, value in SMALL.items() if name != "agent"}
SETTINGS |= {"envs": 2, "steps_per_update": 4, "warmup_steps": 20, "replay_capacity": 128}


class Walk:
    observation_space, action_space = spaces.Box(-9, 9, (1,), np.float32), spaces.Discrete(2)

    def reset(self, key):
        place = jax.random.uniform(key, (1,))
        return place, fractile.TimeStep(place)

    def step(self, place, action, key):
        place = place + action - 0.5
        return place, fractile.TimeStep(place, place[0], jnp.abs(place[0]) > 1.5)


def rows(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [{name: value for name, value in json.loads(line).items() if "second" not in name} for line in lines]


@pytest.mark.long
def test_each_seed_gets_the_run_it_would_have_alone_though_one_is_ahead_and_one_fails(tmp_path):
    def trainer(name, seed, stack):
        return launch(Request.of(Walk(), "dqn", SETTINGS | {"seed": seed}, out=tmp_path / name), Progress(), stack)

    with contextlib.ExitStack() as stack:
        trainer("alone", 1, stack).train(None, Progress())
        trainers = {name: trainer(name, seed, stack) for seed, name in enumerate(["ahead", "fresh", "broken"])}
        trainers["ahead"].train([lambda row, _: row["step"] >= 200], Progress())
        record = trainers["broken"].record
        trainers["broken"].record = lambda *given: 1 / (trainers["broken"].loop.steps < 200) and record(*given)
        errors = train_together(trainers, dict.fromkeys(trainers, Progress()))

    assert {name: type(error) for name, error in errors.items()} == {"broken": ZeroDivisionError}
    assert [row["step"] for row in rows(tmp_path / "ahead")] == [100, 200, 300, 400]
    assert rows(tmp_path / "fresh") == [pytest.approx(row, rel=1e-3, abs=1e-5) for row in rows(tmp_path / "alone")]
    alone, fresh, ahead = (fractile.load(tmp_path / name) for name in ("alone", "fresh", "ahead"))
    for name, array in alone._record.params.items():
        np.testing.assert_allclose(fresh._record.params[name], array, atol=1e-4)
        assert not np.allclose(ahead._record.params[name], array, atol=1e-4)
    assert fresh._record.step == ahead._record.step == 400
