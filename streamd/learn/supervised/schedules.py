"""Learning rates: the textbook's schedule, the schedules that race when none is given, and the guard on a step."""

from typing import NamedTuple

from streamd.learn.compiled import compiled


class Schedule(NamedTuple):
    """α = max(floor, c1/(t + c2)), after t updates."""

    c1: float
    c2: float
    floor: float = 0.0

    def rate(self, updates: float) -> float:
        return max(self.floor, self.c1 / (updates + self.c2))


def race(width: int, curvature: float) -> tuple[Schedule, ...]:
    """Schedules for `width` standardised weights, under a cost that bends by at most `curvature`."""
    unit = 1 / curvature
    return (
        Schedule(2 * unit, 7 * width, 1e-4),  # a faint signal in much noise: little more than an average
        Schedule(20, 2 * width, 1e-3 * unit),  # a steady signal, in features that are alike
        Schedule(30 * unit, 10, 0.015 * unit),  # a signal that drifts
        Schedule(50 * unit, 10, 0.2 * unit),  # one that changes from hour to hour
    )


@compiled
def damping(reach: float) -> float:
    """The share to take of a step that would remove `reach` times its own error: all up to a half, never past one."""
    return 1.0 / max(1.0, 0.5 + reach)
