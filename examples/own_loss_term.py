"""A loss term of your own: a penalty on quantiles that cross.

python own_loss_term.py
fractile train CartPole-v1 --agent own_loss_term:agent
"""

from dataclasses import dataclass

import jax.numpy as jnp

import fractile
from fractile.parts import Context, Loss


@dataclass(frozen=True)
class Crossing:
    """QR-DQN's outputs stand for rising levels, but nothing makes them rise. This adds up every fall."""

    weight: float

    def __call__(self, context: Context) -> dict[str, Loss]:
        quantiles = context.online.atoms().values  # (batch, action, atom)
        falls = jnp.maximum(quantiles[:, :, :-1] - quantiles[:, :, 1:], 0)
        return {"crossing": Loss(falls.sum(axis=2), self.weight)}


agent = fractile.Agent("qrdqn", loss_terms=[Crossing(weight=1.0)])


def main(**settings):
    run = fractile.train("CartPole-v1", agent, **settings)
    for name in ("loss/quantile", "loss/crossing", "loss/total"):
        print(f"{name}: {run.metrics[-1][name]:.4f}")
    return run


if __name__ == "__main__":
    main()
