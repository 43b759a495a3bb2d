"""What a ranker adds to a run's summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from streamdml.base.model.report import Measure, Report, weighted_mean
from streamdml.search.interleaving import preference
from streamdml.search.join import MANY_MISSES, MISSING_IMPRESSIONS

_COUNTERS = {
    "switches": "Times that another candidate came to be served",
    "learned": "Clicked impressions and ratings that have been in a step",
    "duplicates": "Impressions and clicks that came again",
}
TALLIED = {
    "impressions": "Impressions that have been counted",
    "clicks": "Their clicks",
    "wins": "Interleaved searches that the learned order won",
    "losses": "Those that it lost",
}
_PREFERENCE = {
    "preference": "The share of decided interleaved searches that the learned order won",
    "preference_low": "The lower end of its 95% interval",
    "preference_high": "The upper end of its 95% interval",
}
_COUNTERS |= TALLIED
_GAUGES = {
    "items": "Items that can be named by id",
    "waiting_impressions": "Impressions that wait for clicks before they are learned",
    "waiting_clicks": "Clicks that came before their impression",
}
_REMEMBERED = {
    "queries": "Queries whose clicks are remembered",
    "users": "Users who are remembered",
}


@dataclass(frozen=True)
class RankerReport(Report):
    """A ranker's `counts` and its `lead`. Only a hybrid has `queries` and `users`."""

    learned: int
    switches: int
    items: int
    waiting_impressions: int
    waiting_clicks: int
    duplicates: int
    lead: float
    queries: int | None = None
    users: int | None = None
    impressions: int = 0
    clicks: int = 0
    wins: int = 0
    losses: int = 0
    preference: float | None = None
    preference_low: float | None = None
    preference_high: float | None = None

    def with_preference(self) -> Self:
        figures: Any = zip(_PREFERENCE, preference(self.wins, self.losses) or (), strict=False)
        return replace(self, **dict(figures))

    @classmethod
    def pooled(cls, reports: Sequence[Self], weights: Sequence[float]) -> Self:
        """Add up the counts, and average the leads."""
        counts = {
            name: sum(getattr(each, name) for each in reports) for name in _COUNTERS | _GAUGES
        }
        lead = weighted_mean([each.lead for each in reports], weights)
        return cls(**counts, lead=lead).with_preference()

    @property
    def warning(self) -> str | None:
        are_many = self.waiting_clicks >= max(MANY_MISSES, self.waiting_impressions / 50)
        return MISSING_IMPRESSIONS if are_many else None

    def in_words(self) -> str:
        switches = "new metrics served" if self.users is None else "changes in what is served"
        return (
            f"; {self.learned:,} learned from, {self.waiting_impressions:,} waiting for clicks, "
            f"{self.switches:,} {switches}"
        ) + (
            "" if self.preference is None else f"; interleaving prefers it in {self.preference:.1%}"
        )

    def measures(self) -> Iterator[Measure]:
        for name, meaning in (_COUNTERS | _GAUGES | _REMEMBERED | _PREFERENCE).items():
            if (value := getattr(self, name)) is not None:
                yield Measure(name, meaning, value, is_counter=name in _COUNTERS)

    def with_items(self, count: int) -> Self:
        return replace(self, items=count)
