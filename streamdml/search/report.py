"""What a ranker adds to a run's summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from streamdml.base.model.report import Measure, Report, weighted_mean
from streamdml.search.join import MANY_MISSES, MISSING_IMPRESSIONS

_COUNTERS = {
    "switches": "Times that another candidate came to be served",
    "learned": "Clicked impressions and ratings that have been in a step",
    "duplicates": "Impressions and clicks that came again",
}
_GAUGES = {
    "items": "Items that can be named by id",
    "waiting_impressions": "Impressions that wait for clicks before they are learned",
    "waiting_clicks": "Clicks that came before their impression",
}


@dataclass(frozen=True)
class RankerReport(Report):
    """A ranker's `counts` and its `lead`."""

    learned: int
    switches: int
    items: int
    waiting_impressions: int
    waiting_clicks: int
    duplicates: int
    lead: float

    @classmethod
    def pooled(cls, reports: Sequence[Self], weights: Sequence[float]) -> Self:
        """Add up the counts, and average the leads."""
        counts = {
            name: sum(getattr(each, name) for each in reports) for name in _COUNTERS | _GAUGES
        }
        return cls(**counts, lead=weighted_mean([each.lead for each in reports], weights))

    @property
    def warning(self) -> str | None:
        are_many = self.waiting_clicks >= max(MANY_MISSES, self.waiting_impressions / 50)
        return MISSING_IMPRESSIONS if are_many else None

    def in_words(self) -> str:
        return (
            f"; {self.learned:,} learned from, {self.waiting_impressions:,} waiting for clicks, "
            f"{self.switches:,} new metrics served"
        )

    def measures(self) -> Iterator[Measure]:
        for name, meaning in (_COUNTERS | _GAUGES).items():
            yield Measure(name, meaning, getattr(self, name), is_counter=name in _COUNTERS)

    def with_items(self, count: int) -> Self:
        return replace(self, items=count)


@dataclass(frozen=True)
class HybridReport(RankerReport):
    """The same, with the queries and users that a hybrid ranker remembers."""

    queries: int = 0
    users: int = 0

    def in_words(self) -> str:
        return super().in_words().replace("new metrics served", "changes in what is served")

    def measures(self) -> Iterator[Measure]:
        yield from super().measures()
        yield Measure("queries", "Queries whose clicks are remembered", self.queries)
        yield Measure("users", "Users who are remembered", self.users)
