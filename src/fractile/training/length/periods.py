"""When a row of the log, an evaluation and a checkpoint are due."""

from dataclasses import dataclass

from fractile.config.settings.run import RunSettings

# How many fall between one length of the run and twice that, where the period grows.
_PER_DOUBLING = {"log": 16, "eval": 2, "checkpoint": 5}


@dataclass(frozen=True)
class Period:
    steps: int  # 0: never.
    per_doubling: int = 0  # 0: it does not grow.

    @classmethod
    def of(cls, name: str, run: RunSettings) -> "Period":
        return cls(getattr(run, f"{name}_period_steps"), _PER_DOUBLING[name] * (name in run.growing_periods))

    def next_after(self, step: int) -> float:
        if not self.steps:
            return float("inf")
        doublings = (step // (2 * self.per_doubling * self.steps)).bit_length() if self.per_doubling else 0
        period = self.steps << doublings
        return (step // period + 1) * period

    def passed(self, earlier: int, step: int) -> bool:
        return self.next_after(earlier) <= step
