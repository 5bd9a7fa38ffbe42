import pytest
from reports.picture_helpers import DIE, stored_run

import fractile
from fractile.cli.main import main

DIE_QUANTILES = [[0] * 16, [1] * 4 + [2] * 4 + [3] * 4 + [4] * 4, [-3] * 8 + [7] * 8]


@pytest.fixture(scope="session")
def die_run(tmp_path_factory):
    """Its three actions have the means 0, 2.5 and 2. The second, which it takes, has the die's true quantiles."""
    return stored_run(tmp_path_factory.mktemp("runs") / "die", DIE, DIE_QUANTILES, quantiles=16, kappa=0)


@pytest.fixture(scope="session")
def tandem_run(tmp_path_factory):
    """Really trained: FQF with Munchausen's bonus and clipped rewards, beside a passive DQN."""
    settings = dict(steps=300, envs=2, warmup_steps=100, steps_per_update=10, batch_size=4, replay_capacity=512)
    settings |= dict(hidden=[8], quantiles=4, cosines=4, n_step=1, dueling=False, layer_norm=False, noisy=False)
    settings |= dict(normalize_observations=False, normalize_rewards=False, munchausen=True, clip_rewards=True)
    settings |= dict(log_period_steps=100, eval_period_steps=100, checkpoint_period_steps=0, eval_episodes=1)
    settings |= dict(passive_agent="dqn", passive_munchausen=False, gamma=0.5, eval_max_steps=50, prioritized=False)
    out = tmp_path_factory.mktemp("runs") / "tandem"
    return fractile.train("CartPole-v1", "fqf", out=out, progress=False, **settings)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command line in an empty folder. Gives the exit status and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return main([str(word) for word in words]), capsys.readouterr().err

    return run
