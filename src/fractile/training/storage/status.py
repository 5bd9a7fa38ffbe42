"""How far a run has come, beside its arrays. A checkpoint's manifest holds it."""

from dataclasses import dataclass, field

from fractile.config.settings.run import RunSettings
from fractile.policies.limit_check import LimitCheck


@dataclass(frozen=True)
class Length:
    """Where a run ends. All but `asked` are step counts."""

    asked: list[float]  # The `steps`, `minutes` and `plateau_steps` that it was planned for.
    began: int  # The end of warm-up, or where a run that had begun to settle was extended.
    settles: int  # The learning rate falls from here on.
    end: int
    latest: int = 0  # The end that a plateau called for. The clock may bring it forward.
    reason: str = ""  # Why it ends before `steps`.

    def __post_init__(self) -> None:
        if not all(isinstance(step, int) for step in (self.began, self.settles, self.end, self.latest)):
            raise ValueError("its length is not in whole steps")


@dataclass
class RunStatus:
    step: int = 0
    logged_step: int = 0  # The step of the log's last row.
    elapsed_seconds: float = 0.0
    log_bytes: dict[str, int] = field(default_factory=dict)
    best: dict[str, dict[str, float]] = field(default_factory=dict)  # Each learner's "step", "return", and more.
    lost_rows: list[list[int]] = field(default_factory=list)  # The ranges of steps whose log rows were lost.
    # Unfinished episodes' reward and steps at the last row.
    logged_play: list[float] = field(default_factory=lambda: [0, 0])
    length: Length | None = None
    ended: list[float] = field(default_factory=lambda: [0, 0])  # The logged episodes' total return, and their count.
    looks: list[list[float]] = field(default_factory=list)  # The totals by which a plateau is found.
    compared_step: int = -1  # Where the run last ended, and its latest policy met its best on fresh episodes.
    outdone_step: int = -1  # That step, if the best one clearly won, or was checked against limits.
    is_pretrained: bool = False
    best_check: LimitCheck | None = None  # The best policy's costs, in a run with limits.

    def __post_init__(self) -> None:
        self.step, self.logged_step = int(self.step), int(self.logged_step)
        self.compared_step, self.outdone_step = int(self.compared_step), int(self.outdone_step)
        self.elapsed_seconds = float(self.elapsed_seconds)
        self.log_bytes = {name: max(0, int(length)) for name, length in self.log_bytes.items()}
        self.best = {
            name: {
                "step": int(at["step"]),
                "return": float(at["return"]),
                **{key: int(at.get(key, 0)) for key in ("episodes", "max_steps")},
            }
            for name, at in self.best.items()
        }
        self.logged_play, self.ended = _numbers(self.logged_play, 2), _numbers(self.ended, 2)
        self.lost_rows = [[int(first), int(last)] for first, last in self.lost_rows]
        self.length = Length(**self.length) if isinstance(self.length, dict) else self.length
        self.looks = [_numbers(look, 4) for look in self.looks]
        if isinstance(self.best_check, dict):
            self.best_check = LimitCheck.from_json(self.best_check)

    def awaits_check(self, run: RunSettings) -> bool:
        """Whether the run has limits, and no check of them at this step and with these settings."""
        check = self.best_check if self.keeps_best else None
        return bool(run.limits) and not (check and check.is_final and check.asked_episodes == run.check_episodes)

    @property
    def keeps_best(self) -> bool:
        """Whether the run's policy is its best one, and not its latest."""
        return self.outdone_step == self.step


def _numbers(values: list[float], count: int) -> list[float]:
    return [float(value) for value, _ in zip(values, range(count), strict=True)]
