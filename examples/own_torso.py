"""A torso of your own: a residual network.

python own_torso.py
fractile train CartPole-v1 --agent own_torso:agent
"""

import math

import equinox as eqx
import jax

import fractile

WIDTH = 64


class ResidualTorso(eqx.Module):
    """One observation to one vector of features. fractile maps it over the batch."""

    entry: eqx.nn.Linear
    block: eqx.nn.MLP

    def __init__(self, shape: tuple[int, ...], key: jax.Array):
        entry_key, block_key = jax.random.split(key)
        self.entry = eqx.nn.Linear(math.prod(shape), WIDTH, key=entry_key)
        self.block = eqx.nn.MLP(WIDTH, WIDTH, width_size=WIDTH, depth=1, key=block_key)

    def __call__(self, obs: jax.Array) -> jax.Array:
        features = self.entry(obs.ravel())
        return jax.nn.relu(features + self.block(features))


agent = fractile.Agent("qrdqn", torso=ResidualTorso)


def main(out="runs/own-torso", **settings):
    run = fractile.train("CartPole-v1", agent, out=out, **settings)
    policy = fractile.load(out, agent=agent)  # A run stores the torso's weights and name, but never its code.
    print(f"Mean return: {fractile.evaluate(policy, episodes=10).mean:.1f}")
    return run


if __name__ == "__main__":
    main()
