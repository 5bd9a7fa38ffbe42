"""The returns and lengths of training episodes, in the environment's own rewards."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.timestep import VectorStep


class EpisodeStats(NamedTuple):
    """Columns are (return, length, 1), so that the sums over finished episodes end in their count."""

    running: Float[Array, "env 3"]
    finished: Float[Array, "env 3"]

    @classmethod
    def empty(cls, num_envs: int) -> "EpisodeStats":
        return cls(jnp.zeros((num_envs, 3), jnp.float32), jnp.zeros((num_envs, 3), jnp.float32))

    def observed(self, step: VectorStep) -> "EpisodeStats":
        gains = jnp.stack([step.reward, step.stepped, step.ended], axis=1, dtype=jnp.float32)
        running = self.running + gains
        finished = self.finished + jnp.where(step.ended[:, None], running, 0)
        return EpisodeStats(jnp.where(step.restarted[:, None], 0, running), finished)

    def metrics(self) -> dict[str, float]:
        total, steps, episodes = np.asarray(self.finished).sum(axis=0, dtype=np.float64).tolist()
        if not episodes:
            return {}
        return {"train/return": total / episodes, "train/length": steps / episodes, "train/episodes": int(episodes)}

    def ended(self) -> list[float]:
        """The total return and the count of the finished episodes."""
        return np.asarray(self.finished).sum(axis=0, dtype=np.float64)[::2].tolist()

    def under_way(self) -> list[float]:
        """The total reward and steps of the unfinished episodes."""
        return np.asarray(self.running).sum(axis=0, dtype=np.float64)[:2].tolist()

    def cleared(self) -> "EpisodeStats":
        return self._replace(finished=jnp.asarray(np.zeros(self.finished.shape, np.float32)))
