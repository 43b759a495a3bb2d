"""The clock by which counts fade."""

import statistics
from typing import Any

from streamdml.storage import typed

_RECENT = 15  # The time is the median of so many, so a few wrong dates change nothing.
_UNTIMED_HALF_LIFE = 100_000  # impressions


class Fading:
    """Exponential decay with a half-life, as forward decay (Cormode et al. 2009).

    No count is touched as time passes. Each new one is multiplied by `growth` instead, and all are
    divided by that when they are read.
    """

    def __init__(self, half_life: float) -> None:
        self._half_life, self.growth = half_life, 1.0
        self._times: list[float] = []
        self._now: float | None = None

    def advance(self, time: float | None) -> None:
        if time is None:
            self.growth *= 2 ** (1 / _UNTIMED_HALF_LIFE)
            return
        self._times = [*self._times[1 - _RECENT :], time]
        now = statistics.median_low(self._times)
        if self._now is None or len(self._times) < _RECENT or now < self._now - self._half_life:
            self._now = now
        elif now > self._now:
            self.growth *= 2 ** min((now - self._now) / self._half_life, 100)
            self._now = now

    def to_json(self) -> list[Any]:
        return [self.growth, self._times, self._now]

    def restore(self, saved: list[Any]) -> None:
        self.growth, self._times, self._now = typed(saved, tuple[float, list[float], float | None])
