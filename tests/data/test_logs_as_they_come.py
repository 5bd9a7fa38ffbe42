"""Minari datasets that others wrote: flat logs with restarts, and actions from before the environment clipped them."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import fractile
from fractile.errors import FractileError, FractileWarning
from fractile.offline.datasets.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None|env_spec|.*eval_env")


def stored(observations, actions, truncations, action_space, copies=1):
    steps = len(actions)
    log = EpisodeBuffer(
        None, None, None, observations, actions, np.arange(1.0, steps + 1), [False] * steps, truncations
    )
    minari.create_dataset_from_buffers(
        "log-v0", [log] * copies, observation_space=spaces.Discrete(9), action_space=action_space
    )
    return Dataset("log-v0")


@pytest.mark.long
def test_a_truncation_within_an_episode_restarts_it():
    data = stored(np.arange(7), np.ones(6, int), [False, True, True, False, False, True], spaces.Discrete(2), copies=30)
    vector_steps, actions = next(data.vector_steps(data.task(())))
    columns = (
        vector_steps.obs[0],
        vector_steps.restarted,
        vector_steps.stepped,
        vector_steps.ended,
        vector_steps.reward,
        actions,
    )
    assert [column.ravel().astype(int).tolist() for column in columns] == [
        [0, 1, 3, 4, 5, 6],
        [1, 0, 1, 0, 0, 0],
        [0, 1, 0, 1, 1, 1],
        [0, 1, 0, 0, 0, 1],
        [0, 1, 0, 4, 5, 6],
        [1, -1, 1, 1, 1, -1],
    ]
    policy = fractile.train(dataset="log-v0", steps=400, hidden=[8], quantiles=4, progress=False).policy
    assert fractile.estimate(policy, "log-v0").episodes == 14  # Two for each of the seven that were held out.


@pytest.mark.parametrize("furthest", [-2.33, -90])
def test_actions_a_little_outside_their_bounds_are_clipped_and_counted(furthest):
    data = stored(np.arange(4), np.float32([[1], [furthest], [2.5]]), [False] * 3, spaces.Box(-2, 2, (1,)))
    if furthest == -90:
        with pytest.raises(FractileError, match=r"is -90.*too far to clip"):
            list(data.vector_steps(data.task(())))
    else:
        with pytest.warns(FractileWarning, match="2 of 3 actions.*are clipped"):
            ((_, actions),) = data.vector_steps(data.task(()))
        assert actions[:3].ravel().tolist() == [0.5, -1, 1]
