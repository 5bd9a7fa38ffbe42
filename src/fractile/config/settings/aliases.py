"""Advice for users who type Stable-Baselines3's names. None is accepted, since few mean exactly the same."""

SETTINGS = {
    "total_timesteps": "steps",
    "n_envs": "envs",
    "buffer_size": "replay_capacity",
    "learning_starts": "warmup_steps",
    "train_freq": "steps_per_update",
    "gradient_steps": "steps_per_update",
    "target_update_interval": "target_period_steps",
    "tau": "polyak",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "exploration_fraction": "epsilon_decay_steps",
    "net_arch": "hidden",
    "top_quantiles_to_drop_per_net": "dropped_share",
    "ent_coef": "temperature",
    "target_entropy": "entropy",
}
AGENTS = {"sac": "SAC is the agent tqc with head = scalar."} | dict.fromkeys(
    ("ppo", "a2c", "td3", "ddpg"), "fractile lacks it. Leave out the agent, and the action space chooses one."
)


def setting_advice(spelling: str) -> str:
    """Empty for any other name. A flag is answered with a flag."""
    if not (name := SETTINGS.get(spelling.lstrip("-").lower().replace("-", "_"))):
        return ""
    ours = f"--{name.replace('_', '-')}" if spelling.startswith("-") else name
    return f"That is Stable-Baselines3's name, and the nearest here is {ours}."
