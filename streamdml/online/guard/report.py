"""What `AutoMetric`, and any learner with a solver, adds to a run's summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from streamdml.base.model.report import Measure, Report, weighted_mean

_COUNTERS = {
    "switches": "Times that another map came to be served",
    "drifts": "Times that the served map began to err more",
    "solves": "Batch solves that gave a challenger",
    "failed_solves": "Batch solves that raised, overran or gave no usable result",
    "skipped_solves": "Batch solves whose sample could teach nothing",
}


@dataclass(frozen=True, kw_only=True)
class SolvesReport(Report):
    """A learner's counts. They are None where it has no solver."""

    switches: int | None = None
    solves: int | None = None
    failed_solves: int | None = None
    skipped_solves: int | None = None

    @classmethod
    def pooled(cls, reports: Sequence[Self], weights: Sequence[float]) -> Self:
        return cls(**cls._summed(reports))

    def in_words(self) -> str:
        if self.solves is None:
            return ""
        return (
            f"; {self.solves:,} solves, {self.failed_solves:,} failed"
            f", {self.skipped_solves:,} skipped"
        )

    def measures(self) -> Iterator[Measure]:
        for name, count in self._counts.items():
            yield Measure(name, _COUNTERS[name], count, is_counter=True)

    @classmethod
    def _summed(cls, reports: Sequence[Self]) -> dict[str, int]:
        return {name: sum(each._counts[name] for each in reports) for name in reports[0]._counts}

    @property
    def _counts(self) -> dict[str, int]:
        counts = {name: getattr(self, name, None) for name in _COUNTERS}
        return {name: count for name, count in counts.items() if count is not None}


@dataclass(frozen=True, kw_only=True)
class AutoReport(SolvesReport):
    """`AutoMetric`'s scores and counts."""

    leader: str
    lead: float
    scores: dict[str, float]
    drifts: int

    @classmethod
    def pooled(cls, reports: Sequence[Self], weights: Sequence[float]) -> Self:
        """Add up the counts, average the scores, and name the leader with the most weight."""
        votes: Counter[str] = Counter()
        scored: dict[str, list[tuple[float, float]]] = {}
        for report, weight in zip(reports, weights, strict=True):
            votes.update({report.leader: weight})
            for name, score in report.scores.items():
                scored.setdefault(name, []).append((score, weight))
        means = {name: weighted_mean(*zip(*pairs, strict=True)) for name, pairs in scored.items()}
        return cls(
            leader=votes.most_common(1)[0][0],
            lead=weighted_mean([report.lead for report in reports], weights),
            scores=dict(sorted(means.items(), key=lambda pair: -pair[1])),
            **cls._summed(reports),
        )

    def in_words(self) -> str:
        return (f", serving {self.leader}" if self.scores else "") + super().in_words()

    def measures(self) -> Iterator[Measure]:
        yield from super().measures()
        served = {name: name == self.leader for name in self.scores}
        yield Measure("candidate_score", "Its recent accuracy", self.scores, label="candidate")
        yield Measure("candidate_served", "1 if it is served", served, label="candidate")
