"""Learning CartPole from a dataset, without acting.

python -m benchmarks.learning.logged_data [RUN]

RUN is the policy that collects the data. Without it, one is trained first. Exits with 1 unless every seed with the
conservative penalty reaches Gymnasium's threshold.
"""

import os
import statistics
import sys
import tempfile

import fractile
from fractile.offline.collecting import collect

ENV, DATASET, THRESHOLD = "CartPole-v1", "cartpole/noisy-v0", 475


def score(cql, seed):
    run = fractile.train(ENV, "qrdqn", dataset=DATASET, cql=cql, seed=seed, eval_episodes=0, progress=False)
    print(f"cql = {cql}, seed {seed}: {(mean := fractile.evaluate(run.policy, episodes=100).mean):.1f}", flush=True)
    return mean


if __name__ == "__main__":
    teacher = fractile.load(sys.argv[1]) if sys.argv[1:] else fractile.train(ENV, progress=False).policy
    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        data = collect(teacher, DATASET, 50_000, epsilon=0.3)
        print(f"The data's mean return: {statistics.fmean(data.returns):.1f}", flush=True)
        scores = [score(1, seed) for seed in range(3)]
    sys.exit(min(scores) < THRESHOLD)
