"""A replay as plain lists, and vector steps that both it and the real one are fed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from fractile.spaces.task import Task
from fractile.timestep import VectorStep

ACTIONS = 5
TASK = Task.of(
    spaces.Tuple([spaces.Box(0, 10**6, (), np.int32), spaces.Box(0, 255, (2, 3), np.uint8)]),
    spaces.Discrete(ACTIONS),
    gives_mask=True,
)


class Event(NamedTuple):
    stepped: bool = True
    terminal: bool = False
    ended: bool = False
    restarted: bool = False


EVENTS = {
    "step": Event(),
    "lose a life": Event(terminal=True),
    "terminate": Event(terminal=True, ended=True, restarted=True),
    "truncate": Event(ended=True, restarted=True),
    "terminate, restart later": Event(terminal=True, ended=True),
    "truncate, restart later": Event(ended=True),
    "restart": Event(stepped=False, restarted=True),  # In the middle of an episode, this abandons it.
    "idle": Event(stepped=False),
}


# Each frame has its own number, from 1, and all that is stored with the frame follows from that number.
def leaves_of(frames):
    frames = np.asarray(frames, np.int32)
    return frames, (frames[..., None, None] * np.arange(1, 7).reshape(2, 3)).astype(np.uint8)


def mask_of(frames):
    return (np.asarray(frames)[..., None] >> np.arange(ACTIONS)) % 2 == 1


def action_of(frames):
    return np.asarray(frames, np.int32) % ACTIONS


@dataclass
class Episode:
    frames: list
    rewards: list = field(default_factory=list)
    cuts: list = field(default_factory=list)
    ended: bool = False


class Transition(NamedTuple):
    stack: list
    next_stack: list
    reward: float
    discount: float
    first_reward: float
    full_return: float
    finished: bool
    age: int


class Oracle:
    def __init__(self, ring, window):
        self.rows, self.stacking, self.reader = ring.rows, ring.stacking, window
        self.num_envs, self.frames = [[] for _ in range(ring.num_envs)], 0

    def play(self, names, rewards):
        """Takes one event and reward for each env. Gives the vector step, and the actions at its two observations."""
        rows = [self._move(*move) for move in zip(self.num_envs, names, rewards)]
        stepped, cut, ended, restarted, reward, reached, current = map(np.array, zip(*rows))
        arrival, reward = (leaves_of(reached), mask_of(reached)), np.float32(reward)
        step = VectorStep(stepped, reward, cut, ended, *arrival, restarted, leaves_of(current), mask_of(current))
        return step, action_of(current), action_of(reached)

    def _move(self, episodes, name, reward):
        event = EVENTS["restart" if not episodes or episodes[-1].ended else name]
        if event.stepped:
            episodes[-1].frames.append(self._new_frame())
            episodes[-1].rewards.append(np.clip(reward, -1, 1) if self.reader.clip_rewards else reward)
            episodes[-1].cuts.append(event.terminal)
            episodes[-1].ended = event.ended
        reached = episodes[-1].frames[-1] if episodes else 0
        if event.restarted:
            episodes.append(Episode([self._new_frame()]))
        return *event, reward * event.stepped, reached, episodes[-1].frames[-1]

    def _new_frame(self):
        self.frames += 1
        return self.frames

    def transitions(self):
        """By first frame. An env keeps its newest frames, and the oldest of them serve only as history."""
        found = {}
        for episodes in self.num_envs:
            frames = [(episode, step) for episode in episodes for step in range(len(episode.frames))]
            for episode, step in frames[-(self.rows - self.stacking.size + 1) :]:
                if step < len(episode.rewards):
                    found[episode.frames[step]] = self._transition(episode, step, episode is not episodes[-1])
        return found

    def _transition(self, episode, step, finished):
        reward, discount, end = self._summed(episode, step, self.reader.n_step)
        full_return = self._summed(episode, step, len(episode.rewards))[0]
        stacks = self._stack(episode, step), self._stack(episode, end)
        return Transition(*stacks, reward, discount, episode.rewards[step], full_return, finished, step)

    def _summed(self, episode, start, count):
        total, discount, step = 0.0, 1.0, start
        while step < min(start + count, len(episode.rewards)) and discount:
            total += discount * episode.rewards[step]
            discount *= 0 if episode.cuts[step] else self.reader.gamma
            step += 1
        return total, discount, step

    def _stack(self, episode, step):
        filler = 0 if self.stacking.zero_padded else episode.frames[0]
        return ([filler] * self.stacking.size + episode.frames[: step + 1])[-self.stacking.size :]
