"""What `AutoMetric` adds to a run's summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from streamdml.model.report import Measure, Report, weighted_mean

_COUNTERS = {
    "switches": "Times that another candidate came to be served",
    "drifts": "Times that the served candidate began to err more",
    "solves": "Batch solves that gave a challenger",
    "failed_solves": "Batch solves that raised, overran or gave no usable result",
    "skipped_solves": "Batch solves whose sample could teach nothing",
}


@dataclass(frozen=True)
class AutoReport(Report):
    """`AutoMetric`'s scores and counts. Those of solves are None where it has no solver."""

    leader: str
    lead: float
    scores: dict[str, float]
    switches: int
    drifts: int
    solves: int | None = None
    failed_solves: int | None = None
    skipped_solves: int | None = None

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
            **{name: sum(each._counts[name] for each in reports) for name in reports[0]._counts},
        )

    def in_words(self) -> str:
        text = f", serving {self.leader}" if self.scores else ""
        if self.solves is not None:
            text += f"; {self.solves:,} solves, {self.failed_solves:,} failed"
            text += f", {self.skipped_solves:,} skipped"
        return text

    def measures(self) -> Iterator[Measure]:
        for name, count in self._counts.items():
            yield Measure(name, _COUNTERS[name], count, is_counter=True)
        served = {name: name == self.leader for name in self.scores}
        yield Measure("candidate_score", "Its recent accuracy", self.scores, label="candidate")
        yield Measure("candidate_served", "1 if it is served", served, label="candidate")

    @property
    def _counts(self) -> dict[str, int]:
        return {name: count for name in _COUNTERS if (count := getattr(self, name)) is not None}
