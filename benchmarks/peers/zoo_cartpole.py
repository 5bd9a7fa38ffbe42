"""sb3-contrib's QR-DQN on CartPole, with the settings of RL Baselines3 Zoo's qrdqn.yml. `race.py` runs this.

Usage: zoo_cartpole.py SEED. It prints the clock when training ends, then the score.
"""

import sys
import time

import gymnasium
from sb3_contrib import QRDQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

agent = QRDQN(
    "MlpPolicy",
    "CartPole-v1",
    seed=int(sys.argv[1]),
    learning_rate=2.3e-3,
    batch_size=64,
    buffer_size=100_000,
    learning_starts=1_000,
    gamma=0.99,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    exploration_fraction=0.16,
    exploration_final_eps=0.04,
    policy_kwargs={"net_arch": [256, 256], "n_quantiles": 10},
).learn(50_000)
print(time.time())
print(evaluate_policy(agent, Monitor(gymnasium.make("CartPole-v1")), 100)[0])
