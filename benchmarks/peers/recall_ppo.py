"""sb3-contrib's RecurrentPPO on one memory task, until it reaches the score. `learning/memory.py race` runs it.

For CartPole it has RL Baselines3 Zoo's tuned settings of CartPoleNoVel-v1. The other tasks have none there, so they get
the same network and rate, with the library's default rollouts, which are long enough for their episodes.
"""

import sys

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks.memory_tasks import RACE_EPISODES, RACE_PERIOD, TASKS

(make, goal), seed = TASKS[sys.argv[1]], int(sys.argv[2])
torch.set_num_threads(1)
network = {
    "ortho_init": False,
    "activation_fn": torch.nn.ReLU,
    "lstm_hidden_size": 64,
    "net_arch": {"pi": [64], "vf": [64]},
}
settings, steps = {"learning_rate": 1e-3, "batch_size": 256}, 10_000_000
envs = make_vec_env(make, 8, seed), make_vec_env(make, 10, seed + 1_000)
if sys.argv[1].startswith("CartPole"):
    settings |= {"n_steps": 32, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    settings |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    envs, steps = (VecNormalize(envs[0], gamma=0.98), VecNormalize(envs[1], training=False, norm_reward=False)), 100_000
stop = StopTrainingOnRewardThreshold(goal - 1e-9)
check = EvalCallback(envs[1], stop, n_eval_episodes=RACE_EPISODES, eval_freq=RACE_PERIOD // 8, verbose=0)
RecurrentPPO("MlpLstmPolicy", envs[0], seed=seed, policy_kwargs=network, **settings).learn(steps, check)
sys.exit(3 * (check.best_mean_reward < goal - 1e-9))
