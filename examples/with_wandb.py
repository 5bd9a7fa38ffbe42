"""Logs a run's metrics and settings to Weights & Biases, offline. `wandb sync` uploads them later.

pip install wandb
python with_wandb.py
"""

import wandb

import fractile


def main(**settings):
    with wandb.init(project="fractile", mode="offline") as tracked:

        def log(metrics, policy):
            tracked.log(metrics, step=metrics["step"], commit=True)

        run = fractile.train("CartPole-v1", callback=log, **settings)
        tracked.config.update(run.settings)
        return run, dict(tracked.summary)


if __name__ == "__main__":
    main()
