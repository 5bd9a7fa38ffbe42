"""One peer's steps a second on one workload. `rates.py` runs this with the peers' own Python.

Usage: peer_rate.py {sb3-contrib,tianshou} THREADS SECONDS SETTINGS_AS_JSON
"""

import itertools
import sys

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from peer_work import CONVOLUTIONS, WORK, Clock, single_frames

PEER, THREADS = sys.argv[1], int(sys.argv[2])


def environment():
    """Images have their channels first, as PyTorch wants."""
    env = single_frames()
    if WORK.torso == "minatar":
        planes = gymnasium.spaces.Box(0, 1, np.roll(env.observation_space.shape, 1).tolist(), np.uint8)
        return wrappers.TransformObservation(env, lambda obs: np.moveaxis(obs, 2, 0).astype(np.uint8), planes)
    return wrappers.FrameStackObservation(env, WORK.frame_stack) if WORK.torso == "nature" else env


def appended(network, shape, widths, last_relu=True):
    """Adds dense layers to a network, and gives its number of outputs."""
    sizes = [network(torch.zeros(1, *shape)).shape[1], *widths]
    for inputs, outputs in itertools.pairwise(sizes):
        network.extend([torch.nn.Linear(inputs, outputs), torch.nn.ReLU()])
    if not last_relu:
        del network[-1]
    return sizes[-1]


def torso(shape):
    network, channels = torch.nn.Sequential(), shape[0]
    for filters, side, stride in CONVOLUTIONS:
        network.extend([torch.nn.Conv2d(channels, filters, side, stride), torch.nn.ReLU()])
        channels = filters
    network.append(torch.nn.Flatten())
    return network, appended(network, shape, WORK.hidden[:-1])


def sb3_contrib_rate():
    import sb3_contrib
    from stable_baselines3.common import env_util

    def extractor(space):
        network, network.features_dim = torso(space.shape)
        return network

    agent = sb3_contrib.QRDQN(
        "MlpPolicy",
        env_util.make_vec_env(environment, WORK.envs),
        learning_rate=WORK.learning_rate,
        buffer_size=WORK.replay_capacity,
        learning_starts=WORK.warmup_steps,
        batch_size=WORK.batch_size,
        train_freq=int(WORK.steps_per_update / WORK.envs),
        target_update_interval=WORK.target_period_steps,
        exploration_initial_eps=WORK.epsilon_end,
        exploration_final_eps=WORK.epsilon_end,
        policy_kwargs={
            "features_extractor_class": extractor,
            "net_arch": WORK.hidden[-1:],
            "n_quantiles": WORK.quantiles,
        },
    )
    clock = Clock()
    agent.learn(WORK.steps, callback=lambda *_: clock.goes_on(agent.num_timesteps))
    return clock.rate


def tianshou_algorithm(shape, actions):
    from tianshou.algorithm import optim
    from tianshou.algorithm.modelfree import fqf, iqn, qrdqn
    from tianshou.utils.net import common, discrete

    network, features = torso(shape)

    class Body(common.ModuleWithVectorOutput):
        def forward(self, obs, state=None, info=None):
            return self.network(torch.as_tensor(obs).float() / (255 if WORK.torso == "nature" else 1)), state

    body = Body(features)
    body.network = network
    explores = {"action_space": actions, "eps_training": WORK.epsilon_end}
    learns = {"optim": optim.AdamOptimizerFactory(lr=WORK.learning_rate)}
    learns["target_update_freq"] = int(WORK.target_period_steps / WORK.steps_per_update)
    head = {"preprocess_net": body, "action_shape": int(actions.n), "hidden_sizes": WORK.hidden[-1:]}
    match WORK.agent:
        case "qrdqn":
            appended(network, shape, [WORK.hidden[-1], int(actions.n) * WORK.quantiles], last_relu=False)
            network.append(torch.nn.Unflatten(1, (-1, WORK.quantiles)))
            return qrdqn.QRDQN(policy=qrdqn.QRDQNPolicy(model=body, **explores), num_quantiles=WORK.quantiles, **learns)
        case "iqn":
            levels = {"online_sample_size": WORK.quantiles, "target_sample_size": WORK.target_quantiles}
            model = discrete.ImplicitQuantileNetwork(**head)
            return iqn.IQN(
                policy=iqn.IQNPolicy(model=model, sample_size=WORK.acting_quantiles, **levels, **explores), **learns
            )
    proposal = discrete.FractionProposalNetwork(WORK.quantiles, features)
    policy = fqf.FQFPolicy(model=discrete.FullQuantileFunction(**head), fraction_model=proposal, **explores)
    return fqf.FQF(
        policy=policy, fraction_optim=optim.RMSpropOptimizerFactory(), num_fractions=WORK.quantiles, **learns
    )


def tianshou_rate():
    import tianshou
    from tianshou.utils import torch_utils

    one = environment()
    algorithm = tianshou_algorithm(one.observation_space.shape, one.action_space)
    replay = tianshou.data.VectorReplayBuffer(WORK.replay_capacity, WORK.envs)
    collector = tianshou.data.Collector(algorithm, tianshou.env.DummyVectorEnv([environment] * WORK.envs), replay)
    collector.collect(n_step=WORK.warmup_steps, random=True, reset_before_collect=True)
    clock = Clock()
    with torch_utils.policy_within_training_step(algorithm.policy):
        while clock.goes_on(collector.collect_step):
            collector.collect(n_step=int(WORK.steps_per_update))
            algorithm.update(buffer=replay, sample_size=WORK.batch_size)
    return clock.rate


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    print(sb3_contrib_rate() if PEER == "sb3-contrib" else tianshou_rate())
