"""What a group has learned, from the entries of all its partitions."""

from collections.abc import Mapping
from typing import Any

from streamdml.features import Features
from streamdml.kafka.group.records import Entry
from streamdml.merging.reports import pooled_report
from streamdml.merging.share import Share
from streamdml.model.counts import Counts
from streamdml.stream import shard
from streamdml.stream.catalog import Learner

_LEAST_HALF_LIFE, _ROUNDS_A_HALF_LIFE = 60, 12


class Outcome:
    """Every worker that has read the same entries gets the same bytes from them."""

    def __init__(
        self, entries: Mapping[Any, Entry], items: str | None, round_seconds: float
    ) -> None:
        self.counts = total_counts(entries)
        self.heard_from = {part for part, entry in entries.items() if entry.counts.events}
        learning = {
            part: entry
            for part, entry in sorted(entries.items())
            if entry.share.features.width and entry.counts.events and part.topic != items
        }
        # A partition that has gone quiet must not hold the metric to what is no longer true.
        half_life = max(_LEAST_HALF_LIFE, _ROUNDS_A_HALF_LIFE * round_seconds)
        newest = max((entry.time for entry in learning.values()), default=0)
        self.shares: dict[Any, Share] = {
            part: entry.share._replace(
                weight=entry.counts.events * 0.5 ** min((newest - entry.time) / half_life, 40)
            )
            for part, entry in learning.items()
        }
        self._reports = [entry.report for entry in learning.values()]

    def report(self, blank: Learner) -> dict[str, Any]:
        weights = [share.weight for share in self.shares.values()]
        return pooled_report(self._reports, weights) if weights else blank._report()

    def merged(self, pattern: Learner, features: Features | None) -> Learner:
        blank = blank_like(pattern, features if self.shares else None)
        shard.merge(blank, list(self.shares.values()))
        return blank


def total_counts(entries: Mapping[Any, Entry]) -> Counts:
    return sum((entry.counts for entry in entries.values()), Counts())


def blank_like(learner: Learner, features: Features | None) -> Learner:
    """Return one with the same options that has learned nothing, but has the group's features."""
    blank = type(learner)(**learner._settings())
    adopt(blank, features)
    return blank


def adopt(learner: Learner, features: Features | None) -> None:
    if features is not None and not learner._features.width:
        learner._adopt(features)
