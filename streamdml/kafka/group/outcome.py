"""What a group has learned, from the entries of all its partitions."""

from collections.abc import Mapping
from typing import Any

from streamdml.base.features import Features
from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import Model, blank_like
from streamdml.base.model.report import Report
from streamdml.base.model.summary import ModelSummary
from streamdml.kafka.group.records import Entry

_LEAST_HALF_LIFE, _ROUNDS_PER_HALF_LIFE = 60, 12


class Outcome:
    """The group's counts, report and metric. The same entries give every worker the same bytes.

    Summaries from before the last `rollback` are left out, or they would bring the old metric back.
    """

    def __init__(
        self,
        entries: Mapping[Any, Entry],
        items: str | None,
        round_seconds: float,
        rollback: str = "",
    ) -> None:
        self.counts = total_counts(entries)
        self.heard_from = {part for part, entry in entries.items() if entry.counts.events}
        learning = {
            part: entry
            for part, entry in sorted(entries.items())
            if not entry.model_summary.is_empty and entry.counts.events and part.topic != items
        }
        # The weight of an idle partition decays, so that it does not keep the metric stale.
        half_life = max(_LEAST_HALF_LIFE, _ROUNDS_PER_HALF_LIFE * round_seconds)
        newest = max((entry.time for entry in learning.values()), default=0)
        self._weights = {
            part: entry.counts.events * 0.5 ** min((newest - entry.time) / half_life, 40)
            for part, entry in learning.items()
        }
        self.summaries: dict[Any, ModelSummary] = {
            part: entry.model_summary._replace(weight=self._weights[part])
            for part, entry in learning.items()
            if entry.rollback == rollback or not rollback
        }
        self.is_whole = len(self.summaries) == len(learning)
        self._reports = [entry.report for entry in learning.values()]

    def report(self, blank: Model) -> Report:
        kind, weights = type(blank.report()), list(self._weights.values())
        reports = list(map(kind.from_json, self._reports))
        return kind.pooled(reports, weights) if reports else blank.report()

    def merged(self, template: Model, features: Features | None) -> Model:
        """Return a new model that serves the group's metric."""
        if not self.summaries:
            return blank_like(template)
        merged = blank_like(template, features)
        merged.merger().merge(list(self.summaries.values()))
        return merged


def total_counts(entries: Mapping[Any, Entry]) -> Counts:
    return sum((entry.counts for entry in entries.values()), Counts())
