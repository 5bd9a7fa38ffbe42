"""Logs a run's metrics and settings to a local MLflow database.

pip install mlflow
python with_mlflow.py
"""

import mlflow

import fractile


def log(metrics, policy):
    return mlflow.log_metrics(metrics, step=metrics["step"], synchronous=False)  # Its handle does not stop the run.


def main(**settings):
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run() as tracked:
        run = fractile.train("CartPole-v1", callback=log, **settings)
        mlflow.log_params(run.settings)
        mlflow.flush_async_logging()
    return run, tracked.info.run_id


if __name__ == "__main__":
    main()
