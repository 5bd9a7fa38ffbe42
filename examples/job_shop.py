"""A SimPy job shop that decides which orders to accept: from today's rule to a better policy, under ONNX.

python job_shop.py train
fractile export runs/job-shop --out job-shop.onnx
python job_shop.py compare
"""

import random
import sys

import numpy as np
import simpy
from gymnasium import spaces

MACHINES, ORDERS_AN_HOUR, WEEK_HOURS, COST_OF_A_WAITING_HOUR = 2, 2.0, 60, 12.0
OBSERVATIONS, ACTIONS = spaces.Box(0, np.inf, (4,)), spaces.Discrete(2)


def week(decide, seed):
    """Asks `decide(obs, reward)` about each order, with the profit since the last one. Returns the week's profit."""
    sim, draw = simpy.Environment(), random.Random(seed)
    machines, backlog, books = simpy.Resource(sim, MACHINES), [], {"profit": 0.0}

    def job(hours):
        with machines.request() as turn:
            while not turn.triggered:
                since = sim.now
                yield turn | sim.timeout(0.25)
                books["profit"] -= COST_OF_A_WAITING_HOUR * (sim.now - since)
            yield sim.timeout(hours)
        backlog.remove(hours)

    def front_desk():
        reported = 0.0
        while sim.now < WEEK_HOURS:
            price, hours = draw.uniform(20, 200), draw.uniform(0.5, 4)
            obs = np.array([len(backlog), sum(backlog), price, hours], np.float32)
            reward, reported = books["profit"] - reported, books["profit"]
            if decide(obs, reward):
                books["profit"] += price
                backlog.append(hours)
                sim.process(job(hours))
            yield sim.timeout(draw.expovariate(ORDERS_AN_HOUR))

    sim.process(front_desk())
    sim.run()
    return books["profit"]


def rule(obs):
    """Today's: accept while the shop has fewer than three jobs."""
    return int(obs[0] < 3)


def train(out="runs/job-shop", **settings):
    import fractile

    with fractile.online(OBSERVATIONS, ACTIONS, out=out, init_from=rule, **{"steps": 100_000} | settings) as agent:
        while not agent.finished:
            week(lambda obs, reward: agent.act(obs, reward=reward), seed=None)
            agent.end()


def compare(model="job-shop.onnx", weeks=200):
    """Needs neither fractile nor JAX. Both get the same orders, so the difference has little noise."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    learned = [week(lambda obs, _: session.run(["action"], {"obs": obs[None]})[0][0], seed) for seed in range(weeks)]
    today = [week(lambda obs, _: rule(obs), seed) for seed in range(weeks)]
    gains = np.subtract(learned, today)
    error = 1.96 * gains.std(ddof=1) / np.sqrt(weeks)
    print(f"The rule earns {np.mean(today):,.0f} a week. The policy gains {gains.mean():,.0f} ± {error:,.0f}.")
    return np.mean(today), gains.mean()


if __name__ == "__main__":
    {"train": train, "compare": compare}[sys.argv[1]]()
