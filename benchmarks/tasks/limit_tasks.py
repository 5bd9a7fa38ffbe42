"""Tasks with limits: the workshop of the examples, solved and scored exactly, and robots under a speed limit."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import workshop

from fractile.config.settings.limits import parse_limits

STATES = list(np.ndindex(workshop.WORN + 1, len(workshop.PRICES)))
START = np.array([state == (0, 1) for state in STATES], float)
FIGURES = "return", "energy", "breakdown"
SPEED_LIMITS = {"HalfCheetah-v5": 3.2096, "Hopper-v5": 0.7402, "Walker2d-v5": 2.3415}  # OmniSafe's (Ji et al. 2024).


def _model():
    """Each figure by (state, action), and the chance of going on to each state."""
    figures, onward = np.zeros((len(STATES), 5, len(FIGURES))), np.zeros((len(STATES), 5, len(STATES)))
    for state, action in np.ndindex(figures.shape[:2]):
        *own, moves = workshop.shift(*STATES[state], action)
        figures[state, action] = own
        for reached, chance in moves:
            onward[state, action, STATES.index(reached)] += chance * (1 - figures[state, action, 2])
    return figures, onward


def workshop_optimum(limits):
    """The best figures within the limits, by a linear program over occupancies (Altman 1999)."""
    (figures, onward), shifts, limits = _model(), workshop.SHIFTS, parse_limits(limits)
    leaving = sparse.kron(sparse.eye(shifts * len(STATES)), np.ones((1, 5)))
    arriving = sparse.kron(sparse.eye(shifts, k=-1), onward.reshape(-1, len(STATES)).T)
    totals = dict(zip(FIGURES, np.tile(figures.reshape(-1, len(FIGURES)).T, shifts)))
    found = linprog(
        -totals["return"],
        [totals[limit.key] for limit in limits] or None,
        [limit.bound for limit in limits] or None,
        leaving - arriving,
        np.pad(START, (0, (shifts - 1) * len(STATES))),
    )
    return {name: float(own @ found.x) for name, own in totals.items()}


def workshop_figures(policy):
    (figures, onward), chances, totals, states = _model(), START, 0, np.arange(len(STATES))
    for time in range(workshop.SHIFTS):
        actions = policy.act(np.array([(time, *state) for state in STATES], np.float32))
        totals, chances = totals + chances @ figures[states, actions], chances @ onward[states, actions]
    return dict(zip(FIGURES, totals.tolist()))


class SpeedLimit(gymnasium.Wrapper):
    """A cost of 1 for each step above the speed."""

    def __init__(self, name):
        super().__init__(gymnasium.make(name))
        self.speed = SPEED_LIMITS[name]

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"cost": float(info["x_velocity"] > self.speed)}
