"""The settings of one learner. Each has a `passive_` twin."""

from dataclasses import dataclass, fields

from fractile.config.settings.fields import MAX_STEPS, setting
from fractile.errors import FractileError

DOUBLE_LOSSES = ("double_q", "double_q_v", "double_q_p", "double_q_pv")
LOSSES = (*DOUBLE_LOSSES, "sarsa", "mc_return", "q_regression", "qr")
LOSSES_OF_TWO_LEARNERS = ("double_q_v", "double_q_p", "double_q_pv", "q_regression")
MAX_WIDTH = 16_384
MAX_ATOMS = 4_096


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    head: str = setting(
        "table",
        "How returns are described: scalar (DQN), categorical (C51), table (QR-DQN), implicit (IQN), proposed (FQF).",
        choices=("scalar", "categorical", "table", "implicit", "proposed"),
    )
    torso: str = setting(
        "auto",
        "What reads images. auto is minatar below 36 pixels a side and nature from there on; mlp flattens them.",
        choices=("auto", "mlp", "minatar", "nature", "impala"),
    )
    hidden: tuple[int, ...] = setting(
        (128, 128), "Dense widths. The last belongs to the head, the others to the torso.", 1, MAX_WIDTH
    )
    filters: tuple[int, ...] = setting((), "Channels of each convolution stage. Empty: the torso's own.", 1, 2_048)
    memory: str = setting(
        "none", "A recurrent core after the torso, for what is out of sight.", choices=("none", "gru")
    )
    memory_size: int = setting(64, "Units of that core.", 1, MAX_WIDTH)
    padding: str = setting("valid", "Padding of the minatar and nature torsos.", choices=("valid", "same"))
    patchify: bool = setting(False, "The nature torso's first layer reads patches that do not overlap. It is quicker.")
    impala_pool: int = setting(0, "Max-pool the impala torso's output to this many cells a side. 0: no pool.", 0, 64)
    spectral_norm: bool = setting(False, "Spectral normalisation of the impala torso's residual convolutions.")
    layer_norm: bool = setting(False, "LayerNorm before the ReLU of each hidden dense layer.")
    dueling: bool = setting(False, "Separate streams for the state's value and the actions' advantages.")
    noisy: bool = setting(False, "Learned noise on the head's weights, which explores. Evaluation has none.")
    noise_scale: float = setting(0.5, "Initial noise of a noisy layer, times 1/sqrt(inputs).", 0, 10)
    shared_bias: bool = setting(False, "One output bias for all actions, as in Double DQN.")
    initializer: str = setting(
        "fan_in",
        "Initial weights. fan_in is U(+-1/sqrt(inputs)), biases too; dopamine is U(+-1.316/sqrt(inputs)).",
        choices=("fan_in", "dopamine", "glorot", "he", "orthogonal"),
    )
    precision: str = setting(
        "float32", "Type of the matrix products. Weights and losses stay float32.", choices=("float32", "bfloat16")
    )
    normalize_observations: bool = setting(False, "Scale observations by running statistics, saved with the policy.")
    subtract_background: bool = setting(False, "That scaling centres each pixel on its own mean, not its channel's.")
    robust_scales: bool = setting(False, "Makes the normalisation of observations and rewards robust to outliers.")


@dataclass(frozen=True)
class DistributionSettings:
    """Return distribution"""

    quantiles: int = setting(32, "Predicted quantiles per action, or atoms of the categorical head.", 1, MAX_ATOMS)
    target_quantiles: int = setting(0, "Levels that IQN draws for a target. 0: as many as quantiles.", 0, MAX_ATOMS)
    acting_quantiles: int = setting(0, "Levels that IQN draws to choose. 0: as many as quantiles.", 0, MAX_ATOMS)
    kappa: float = setting(1.0, "Huber threshold. 0 is pure quantile regression.", 0, 1e6)
    kappa_start: float = setting(1.0, "Huber threshold when warm-up ends, if it falls to kappa.", 0, 1e6)
    kappa_decay_steps: int = setting(0, "Steps after warm-up over which it falls, linearly. 0: none.", 0, MAX_STEPS)
    mean_weight: float = setting(
        0.0, "Weight, for each quantile of QR-DQN, of a squared loss on their mean. 0: none.", 0, 1e6
    )
    scalar_loss: str = setting("huber", "How a scalar head fits the target's mean.", choices=("huber", "squared"))
    cosines: int = setting(64, "Size of the cosine embedding of a level, for IQN and FQF.", 1, MAX_ATOMS)
    first_cosine: int = setting(1, "Lowest frequency of that embedding.", 0, 1)
    shared_levels: bool = setting(False, "IQN draws one set of levels for a whole batch: faster, and noisier.")
    stratified_levels: bool = setting(
        False, "IQN draws one level from each of equal strata, and chooses actions at their midpoints."
    )
    neutral_embedding: bool = setting(
        False, "The embedding of a level starts near 1, so that IQN and FQF first see the features unchanged."
    )
    adaptive_grid: bool = setting(
        False, "The categorical head's grid follows the returns, in place of value_min and value_max."
    )
    value_min: float = setting(-10.0, "Lowest atom of the categorical head, in normalised rewards.", -1e9, 1e9)
    value_max: float = setting(10.0, "Highest atom of the categorical head, in normalised rewards.", -1e9, 1e9)
    fraction_learning_rate: float = setting(1e-4, "RMSProp's rate for FQF's fractions.", 0, 10)
    fraction_entropy: float = setting(0.0, "Weight of the entropy bonus on FQF's fractions.", 0, 1e6)
    fraction_rule: str = setting(
        "signed",
        "Gradient of FQF's fractions where quantiles cross: Tianshou's signed rule, or the paper's plain one.",
        choices=("signed", "plain"),
    )
    fraction_weighting: str = setting("width", "Weights of FQF's target atoms.", choices=("width", "equal"))
    fraction_proposal: str = setting(
        "online",
        "Who proposes FQF's target levels: the online or target network at the next state, or the online network "
        "at the current state.",
        choices=("online", "target", "current"),
    )
    risk: str = setting("mean", "What to maximise: mean, cvar:0.25, wang:-0.75, cpw:0.71, pow:-2 or norm:3.")
    risk_ramp_steps: int = setting(0, "Training moves from the mean to that measure over so many steps.", 0, MAX_STEPS)
    episode_risk: str = setting(
        "none",
        "What to maximise of the whole episode's return: cvar:0.25 is its worst quarter, and reach:10 the chance of "
        "10 or more.",
    )
    smooth_stock: bool = setting(
        False,
        "For episode_risk, see the reward so far through smooth features, and learn the spread of what is to come. It "
        "suits long episodes.",
    )


@dataclass(frozen=True)
class TargetSettings:
    """Target and loss terms"""

    gamma: float = setting(0.99, "Discount per step.", 0, 1)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", 1, 256)
    td_lambda: float = setting(1.0, "Chance of each further reward, up to n_step. Below 1, it mixes the targets.", 0, 1)
    double: bool = setting(False, "The online network chooses the bootstrap action.")
    target_period_steps: int = setting(1_000, "Steps between target copies. 0: no target network.", 0, MAX_STEPS)
    polyak: float = setting(
        0.0, "Share by which the target network moves at each update, in place of copies. 0: copies.", 0, 1
    )
    loss: str = setting(
        "auto", "One of Tandem's losses. auto follows double and munchausen.", choices=("auto", *LOSSES)
    )
    clip_rewards: bool = setting(False, "Learn from rewards clipped to [-1, 1]. Scores stay unclipped.")
    normalize_rewards: bool = setting(False, "Learn from rewards divided by their running scale.")
    reward_size: float = setting(1.0, "The standard deviation that they then have.", 1e-6, 1e6)
    min_reward_scale: float = setting(0.0, "Their scale stays above this, so that small rewards stay small.", 0, 1e9)
    reward_offset: float = setting(
        0.0, "Subtracted from every reward in learning, and added back to the values. See episode_steps.", -1e30, 1e30
    )
    episode_steps: int = setting(
        0, "For reward_offset: the steps after which every episode terminates. 0: none ever does.", 0, MAX_STEPS
    )
    munchausen: bool = setting(False, "Munchausen's log-policy bonus and soft bootstrap.")
    munchausen_temperature: float = setting(0.03, "Temperature of its softmax, in normalised rewards.", 1e-12, 1e6)
    munchausen_scale: float = setting(0.9, "Share of the log-policy added to the reward.", 0, 1)
    munchausen_clip: float = setting(-1.0, "Lower limit of the log-policy in the bonus.", -1e9, 0)
    munchausen_mixture: bool = setting(False, "Mix the next actions' distributions exactly, in place of averaging.")
    representation: str = setting("none", "A loss on the torso's features.", choices=("none", "ksme", "mico"))
    representation_weight: float = setting(0.5, "Its share of the loss. The TD loss has the rest.", 0, 1)
    similarity: str = setting("dot", "KSMe's explicit kernel.", choices=("dot", "cosine"))
    explicit_kernel: bool = setting(True, "KSMe's kernel is the similarity. Off: it is built from the distance.")
    distance: str = setting("dot", "The distance behind KSMe's implicit kernel.", choices=("dot", "cosine"))
    representation_beta: float = setting(0.1, "Weight of the distance, in MICo and KSMe's implicit kernel.", 0, 1e6)
    reward_range: float = setting(2.0, "Span of the rewards that KSMe compares.", 0, 1e9, positive=True)
    representation_terminals: bool = setting(False, "KSMe and MICo do not bootstrap across a termination.")
    cql: float = setting(0.0, "Weight of the conservative penalty, for learning from others' data.", 0, 1e6)
    cql_temperature: float = setting(
        1.0, "Temperature of that penalty. A lower one leaves smaller gaps between Q-values.", 1e-6, 1e6
    )
    imitation_steps: int = setting(0, "Steps over which cql and cloning fade to 0. 0: they stay.", 0, MAX_STEPS)
    support: float = setting(
        0.0, "Allow only actions that the data takes often, or this share as often as its top one. 0: any.", 0, 1
    )


@dataclass(frozen=True)
class ContinuousSettings:
    """Continuous actions"""

    critics: int = setting(0, "Critics that take the action as an input. 0: an output for each action.", 0, 32)
    dropped_share: float = setting(0.08, "Top share of the critics' pooled atoms that a target leaves out.", 0, 0.99)
    temperature: float = setting(
        1.0, "Initial weight of the entropy bonus, in normalised rewards.", 0, 1e6, positive=True
    )
    entropy: float = setting(-1.0, "The actor's entropy that this weight steers to, for each dimension.", -4, 0.6)
    noise_steps: int = setting(1, "Steps for which the actor's noise is held, in a quarter of the play.", 1, 4_096)
    actor_share: float = setting(1.0, "Share of each batch that the actor learns from.", 0, 1, positive=True)
    one_step_share: float = setting(
        0.25, "Share of each batch whose targets are of one step, whatever n_step is.", 0, 1
    )
    cloning: float = setting(0.0, "Weight of the pull towards the data's actions, for learning from logs.", 0, 1e6)


@dataclass(frozen=True)
class OptimizerSettings:
    """Optimiser"""

    optimizer: str = setting("adam", "rmsprop is centred, with decay 0.95.", choices=("adam", "rmsprop"))
    learning_rate: float = setting(1e-3, "Initial learning rate.", 0, 10)
    learning_rate_decay: float = setting(1.0, "Final learning rate, as a share of the initial one.", 0, 1)
    learning_rate_decay_steps: int = setting(0, "Steps after warm-up over which it falls, linearly.", 0, MAX_STEPS)
    settle_share: float = setting(
        0.0, "Without those steps, it falls over this last share of the run, or of an extension. 0: never.", 0, 1
    )
    optimizer_epsilon: float = setting(1e-8, "The constant in the optimiser's denominator.", 1e-20, 1)
    weight_decay: float = setting(0.0, "Decoupled decay of the weight matrices, as in AdamW. 0: none.", 0, 100)
    average_share: float = setting(
        0.0, "The policy is the average of the weights over about this last share of the updates. 0: the latest.", 0, 1
    )
    max_gradient_norm: float = setting(0.0, "Limit on the gradient's norm. 0: none.", 0, 1e9)
    batch_size: int = setting(32, "Transitions per update.", 1, 65_536)


@dataclass(frozen=True)
class ExplorationSettings:
    """Exploration"""

    exploration: str = setting(
        "epsilon", "Epsilon-greedy, or information-directed with an ensemble.", choices=("epsilon", "information")
    )
    epsilon_start: float = setting(1.0, "Chance of a random action when warm-up ends.", 0, 1)
    epsilon_end: float = setting(0.01, "Final chance of a random action.", 0, 1)
    epsilon_decay_steps: int = setting(10_000, "Steps after warm-up over which it falls, linearly.", 0, MAX_STEPS)
    epsilon_repeats: int = setting(1, "A random action is repeated for up to so many steps (ez-greedy).", 1, 4_096)
    ensemble: int = setting(10, "Scalar heads for information-directed exploration.", 2, 128)
    ensemble_prior: float = setting(
        0.0, "Size of a fixed random function added to each of them, in normalised rewards. 0: none.", 0, 1e6
    )
    ensemble_confidence: float = setting(0.1, "Standard deviations of the ensemble that bound a regret.", 0, 100)


@dataclass(frozen=True)
class ReplaySettings:
    """Replay"""

    replay_capacity: int = setting(100_000, "Size of the replay buffer, over all environments.", 1, MAX_STEPS)
    sequence_length: int = setting(64, "With memory, consecutive steps that a gradient flows through.", 1, 4_096)
    burn_in: int = setting(8, "With memory, steps before those, which only bring the state up to date.", 0, 4_096)
    prioritized: bool = setting(False, "Sample transitions by their last loss.")
    priority_exponent: float = setting(0.5, "Power of the loss in a priority. 0 is uniform.", 0, 2)
    importance_start: float = setting(0.4, "Initial exponent of the importance weights.", 0, 1)
    importance_end: float = setting(1.0, "Final exponent of the importance weights.", 0, 1)
    importance_steps: int = setting(0, "Steps after warm-up over which that exponent moves.", 0, MAX_STEPS)
    new_priority: float = setting(0.0, "The loss that a new transition counts as. 0: the largest so far.", 0, 1e9)


LEARNER_GROUPS = (
    NetworkSettings,
    DistributionSettings,
    TargetSettings,
    ContinuousSettings,
    OptimizerSettings,
    ExplorationSettings,
    ReplaySettings,
)


@dataclass(frozen=True)
class LearnerSettings(
    ReplaySettings,
    ExplorationSettings,
    OptimizerSettings,
    ContinuousSettings,
    TargetSettings,
    DistributionSettings,
    NetworkSettings,
):
    learning_rate_hold_steps = 0  # No setting: a run derives it from `settle_share` and its own end.

    @property
    def reading(self) -> dict[str, object]:
        """The settings that give a head's weights their meaning, where the shapes do not show it."""
        names = {
            "categorical": ("adaptive_grid", *(() if self.adaptive_grid else ("value_min", "value_max"))),
            "implicit": ("first_cosine",),
            "proposed": ("first_cosine",),
        }
        return {name: getattr(self, name) for name in ("head", *names.get(self.head, ()))}

    @property
    def layout(self) -> dict[str, object]:
        """The settings that another network must share to use this one's arrays."""
        names = [field.name for field in fields(NetworkSettings) if field.name not in ("initializer", "precision")]
        names += [
            "normalize_rewards",
            "reward_size",
            "min_reward_scale",
            "cosines",
            "ensemble",
            "ensemble_prior",
            "critics",
        ]
        names += ["quantiles"] if self.head != "implicit" else []
        return {name: getattr(self, name) for name in names} | self.reading

    def __post_init__(self) -> None:
        if self.munchausen and self.loss != "auto":
            raise FractileError(f"munchausen and loss = {self.loss} each choose the target. Drop one of them.")
        if self.munchausen and self.double:
            raise FractileError(
                "munchausen cannot go with double: it bootstraps from a softmax over all actions, so there is no "
                "action for double Q-learning to choose. Turn one of them off."
            )
        if self.munchausen and self.exploration == "information":
            raise FractileError(
                "munchausen cannot go with information-directed exploration: its bonus is in the values, so their "
                "gaps are not regrets. Turn munchausen off, or explore by epsilon."
            )
        if self.loss != "auto" and self.double != (self.loss in DOUBLE_LOSSES):
            raise FractileError(f"loss = {self.loss} conflicts with double = {str(self.double).lower()}. Drop double.")
        if self.loss == "qr" and self.head != "table":
            raise FractileError(f"loss = qr chooses the table head, and head is {self.head}. Drop one of them.")
        if self.head == "categorical" and self.value_min >= self.value_max:
            raise FractileError(f"value_min ({self.value_min:g}) must be below value_max ({self.value_max:g}).")
        if self.head in ("categorical", "proposed") and self.quantiles < 2:
            raise FractileError(f"The {self.head} head needs quantiles to be at least 2.")
        if self.reward_offset and self.gamma == 1 and not self.episode_steps:
            raise FractileError("With gamma = 1, reward_offset needs episode_steps, or its sum has no end.")
        if self.episode_risk != "none":
            self._check_suits_episode_risk()

    def _check_suits_episode_risk(self) -> None:
        against = {
            "risk, which is another thing to maximise": self.risk != "mean",
            "munchausen, whose bonus changes the return": self.munchausen,
            "clip_rewards, which changes the return": self.clip_rewards,
            "reward_offset, which changes the reward so far": self.reward_offset,
            "information-directed exploration, which acts on means": self.exploration == "information",
            f"loss = {self.loss}, which does not follow the learner's own best action": self.loss
            not in ("auto", "double_q", "qr"),
            "gamma = 0": not self.gamma,
        }
        if reasons := [reason for reason, holds in against.items() if holds]:
            raise FractileError(f"episode_risk cannot go with {reasons[0]}. Drop one of them.")
