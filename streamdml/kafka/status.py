"""How a consumer is doing, and the same as Prometheus metrics."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamdml.model.counts import Counts

_STUCK_SECONDS = 300
_COUNTERS = {
    "events": "Events learned, across restarts",
    "rejected": "Records that became dead letters",
    "lost": "Records that were deleted before they were read",
    "labeled": "Labelled events, each predicted before it was learned",
    "correct": "Labelled events that the metric predicted correctly",
    "baseline_correct": "Labelled events that Euclidean distance predicted correctly",
}
_LEARNER_COUNTERS = {
    "switches": "Times that another candidate came to be served",
    "drifts": "Times that the served candidate began to err more",
    "solves": "Batch solves that gave a challenger",
    "failed_solves": "Batch solves that raised, overran or gave no usable result",
    "skipped_solves": "Batch solves whose sample could teach nothing",
    "learned": "Clicked impressions and ratings that have been in a step",
    "duplicates": "Impressions and clicks that came again",
}
_FEEDBACK_GAUGES = {
    "items": "Items that can be named by id",
    "waiting_impressions": "Impressions that may still get clicks",
    "waiting_clicks": "Clicks that came before their impression",
}


@dataclass(eq=False)  # Prometheus keys its collectors by hash.
class Status:
    """Written by the consumer's loop, and read by the server's threads."""

    counts: Counts
    report: dict[str, Any]
    problem: str | None = "starting"
    lag: int = 0
    partitions: int = 0
    revision: int = 0
    pinned: int = 0
    is_waiting: bool = False
    saved_at: float = 0.0
    last_step: float = field(default_factory=time.monotonic)

    def current_problem(self) -> str | None:
        quiet = time.monotonic() - self.last_step
        return (
            f"the loop has been stuck for {quiet:.0f} s" if quiet > _STUCK_SECONDS else self.problem
        )

    def collect(self) -> Iterator[Any]:
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"streamdml_{name}", meaning, getattr(self.counts, name))
        for name, meaning, value in (
            ("healthy", "1 while /health answers 200", self.current_problem() is None),
            ("lag_records", "Records not yet read, as of the last fetch", self.lag),
            ("partitions", "Partitions that this process reads", self.partitions),
            ("revision", "The last revision published", self.revision),
            ("pinned_revision", "The revision that is pinned, or 0", self.pinned),
            ("waiting", "1 while reading is paused for a batch solve", self.is_waiting),
            ("checkpoint_timestamp_seconds", "When this process last saved", self.saved_at),
        ):
            yield GaugeMetricFamily(f"streamdml_{name}", meaning, value)
        if self.report.keys() & _LEARNER_COUNTERS:
            yield from _of_learner(self.report)


def _of_learner(report: dict[str, Any]) -> Iterator[Any]:
    for name, meaning in _LEARNER_COUNTERS.items():
        if name in report:
            yield CounterMetricFamily(f"streamdml_{name}", meaning, report[name])
    for name, meaning in _FEEDBACK_GAUGES.items():
        if name in report:
            yield GaugeMetricFamily(f"streamdml_{name}", meaning, report[name])
    scores, served = (
        GaugeMetricFamily(f"streamdml_candidate_{name}", meaning, labels=["candidate"])
        for name, meaning in (("score", "Its recent accuracy"), ("served", "1 if it is served"))
    )
    for candidate, score in report.get("scores", {}).items():
        scores.add_metric([candidate], score)
        served.add_metric([candidate], candidate == report["leader"])
    yield from (scores, served)
