"""The fading of counts, as the stream's time passes."""

from typing import Any

from streamdml.base.clock import Clock
from streamdml.base.storage import typed

# What has faded cannot come back, so it takes half of these impressions to move the time.
_SPAN = 255
_FEWEST = 15
_UNTIMED_HALF_LIFE = 100_000  # impressions
# A leap of over so many half-lives is made up slowly, at one half-life in so many impressions.
_LEAP, _LEAP_HALF_LIFE = 1.0, 2000


class Fading:
    """Exponential decay with a half-life, as forward decay (Cormode et al. 2009).

    No count is touched as time passes. Each new one is multiplied by `growth` instead, and all are
    divided by that when they are read.
    """

    def __init__(self, half_life: float) -> None:
        self._half_life, self.growth = half_life, 1.0
        self._clock = Clock(_SPAN)
        self._now: float | None = None

    def advance(self, time: float | None) -> None:
        if time is None:
            self.growth *= 2 ** (1 / _UNTIMED_HALF_LIFE)
            return
        before, now = self._clock.now, self._clock.advance(time)
        if self._now is None or len(self._clock) < _FEWEST or now < self._now - self._half_life:
            self._now = now
        elif now > self._now:
            if now - self._now > _LEAP * self._half_life:  # A long pause, or a run of wrong dates.
                step = now - before if 0 < now - before <= _LEAP * self._half_life else 0.0
                now = self._now + step + self._half_life / _LEAP_HALF_LIFE
            self.growth *= 2 ** min((now - self._now) / self._half_life, 100)
            self._now = now

    def to_json(self) -> list[Any]:
        return [self.growth, list(self._clock.times), self._now]

    def restore(self, saved: list[Any]) -> None:
        self.growth, times, self._now = typed(saved, tuple[float, Any, float | None])
        self._clock.restore(times)
