"""Tunes the learning rate with Optuna, which prunes the trials that fall behind.

pip install optuna
python with_optuna.py
"""

import optuna

import fractile


def main(trials=20, **settings):
    def objective(trial):
        def report(metrics, policy):
            if "eval/return" in metrics:
                trial.report(metrics["eval/return"], metrics["step"])
                if trial.should_prune():
                    raise optuna.TrialPruned

        rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
        run = fractile.train("CartPole-v1", learning_rate=rate, callback=report, progress=False, **settings)
        return fractile.evaluate(run.policy, episodes=20).mean

    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(objective, n_trials=trials)
    return study


if __name__ == "__main__":
    print(main(steps=20_000).best_params)
