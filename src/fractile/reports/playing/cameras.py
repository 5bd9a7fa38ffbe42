"""Pictures of an environment as it is played."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from fractile.envs.atari import AtariEnvs
from fractile.envs.serial import SerialEnvs
from fractile.envs.source import Source
from fractile.envs.vector_env import Actions, Flags, SeedOf, VectorEnv
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError, warn
from fractile.policies.record import PolicyRecord
from fractile.reports.playing.observation_pictures import observation_picture
from fractile.timestep import Action, Leaves, VectorStep
from fractile.training.evaluation.evaluate import EnvChoice, source_for

_MODE = "rgb_array"


@contextlib.contextmanager
def rendering_source(policy: PolicyRecord, choice: EnvChoice, copies: bool = True) -> Iterator[Source]:
    """As `source_for`, with rendering turned on where the environment takes that argument."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")
        try:
            source = stack.enter_context(
                source_for(policy, replace(choice, kwargs=choice.kwargs | {"render_mode": _MODE}), copies)
            )
        except (FractileError, TypeError, ValueError, AssertionError):  # Any other cause comes up again.
            source = stack.enter_context(source_for(policy, choice, copies))
        yield source


class Camera:
    """Shows the first environment: by its own rendering, or else by the observation."""

    def __init__(self, policy: PolicyRecord, vector_env: VectorEnv) -> None:
        self._policy, self._vector_env = policy, vector_env
        env = vector_env.envs[0] if isinstance(vector_env, SerialEnvs) else None
        modes = () if env is None else env.metadata.get("render_modes", ())
        self._env = env if env is not None and env.render_mode == _MODE and _MODE in modes else None

    def picture(self, obs: Leaves) -> Image.Image:
        if self._env is not None:
            try:
                return Image.fromarray(np.asarray(self._env.render(), np.uint8)).convert("RGB")
            except Exception as error:
                warn(
                    f"The environment drew no picture ({type(error).__name__}: {error}), so its observation is shown."
                    + " Without a display, MuJoCo needs MUJOCO_GL=egl or osmesa." * ("OpenGL" in str(error))
                )
                self._env = None
        return self.observation_picture(obs)

    def observation_picture(self, obs: Leaves) -> Image.Image:
        return observation_picture(self._vector_env.task.observations, obs, self._policy.run.channels)

    def picture_after(self, seed: int, actions: Sequence[Action], obs: Leaves) -> Image.Image:
        """Plays an episode again to picture a state of it. If that does not lead to `obs`, it shows `obs`."""
        if self._env is None:
            return self.observation_picture(obs)
        step, first_env = self._vector_env.reset(lambda *_: seed), np.arange(self._vector_env.num_envs) == 0
        for action in actions:
            if step.ended[0] or not self._vector_env.task.actions.allows(
                action, None if step.mask is None else step.mask[0]
            ):
                return self.observation_picture(obs)
            step = self._vector_env.step(np.stack([action] * self._vector_env.num_envs), first_env)
        same = all(np.array_equal(reached[0], wanted) for reached, wanted in zip(step.obs, obs))
        return self.picture(obs) if same else self.observation_picture(obs)


class RecordedEnv(VectorEnv):
    """A single environment. After each step, `picture` shows the state in which that step's action was chosen."""

    picture: Image.Image

    def __init__(self, policy: PolicyRecord, vector_env: VectorEnv) -> None:
        self.task = vector_env.task
        self.num_envs = vector_env.num_envs
        self._vector_env = vector_env
        self._camera = Camera(policy, vector_env)
        # The policy sees small grey frames. A twin with the same seed and actions gives the screen in colour.
        self._twin = None
        if isinstance(vector_env, AtariEnvs):
            self._twin = type(vector_env.env)(
                **vector_env.options | {"grayscale": False, "img_height": 210, "img_width": 160}
            )

    def reset(self, seed_of: SeedOf) -> VectorStep:
        if self._twin is not None:
            self._screens = self._twin.reset(seed=self._vector_env._seed(seed_of))[0]  # type: ignore[attr-defined]
        self._vector_step = self._vector_env.reset(seed_of)
        return self._vector_step

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        if self._twin is None:
            self.picture = self._camera.picture(tuple(leaf[0] for leaf in self._vector_step.obs))
        else:
            self.picture = Image.fromarray(self._screens[0, 0])
            self._screens = self._twin.step(self.task.actions.actions(actions))[0]
        self._vector_step = self._vector_env.step(actions, live)
        return self._vector_step

    def adopt(self, statistics: Statistics, frozen: bool) -> None:
        self._vector_env.adopt(statistics, frozen)

    def close(self) -> None:
        self._vector_env.close()
        if self._twin is not None:
            self._twin.close()


def fitted(picture: Image.Image, width: int, height: int) -> Image.Image:
    """As large as fits. Small pictures keep their sharp pixels."""
    scale = min(width / picture.width, height / picture.height)
    if scale >= 1:
        scale, method = (int(scale) if scale >= 3 or scale < 1.25 else scale), Image.Resampling.NEAREST
    else:
        method = Image.Resampling.BOX
    return picture.resize((max(1, round(scale * picture.width)), max(1, round(scale * picture.height))), method)
