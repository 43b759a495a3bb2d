"""A consumer's status, and the same as Prometheus metrics."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamdml.base.model.counts import Counts
from streamdml.base.model.report import Measure, Report
from streamdml.stream.checkpoint import Checkpoint

_STUCK_SECONDS = 300
_COUNTERS = {
    "events": "Events learned, across restarts",
    "rejected": "Records that became dead letters",
    "lost": "Records that were deleted before they were read",
    "skipped": "Records that were passed over, by the mapping or as tombstones",
    "repeated": "Events that were dropped, as their ids had come before",
    "labeled": "Rows that came with their labels, each predicted before it was learned",
    "correct": "Labelled events that the metric predicted correctly",
    "baseline_correct": "Labelled events that Euclidean distance predicted correctly",
    "euclidean_vote_correct": "The same, with the learner's own vote and memory",
}
_SUMS = {
    "squared_error": "The sum of the regressor's squared errors",
    "absolute_error": "The sum of its absolute errors",
    "baseline_squared_error": "The sum of Euclidean distance's squared errors",
}
_ANSWER_COUNTERS = {
    "answered": "Rows that were answered",
    "joined": "Answered rows whose labels have come",
    "expired": "Answered rows that gave up waiting for their labels",
    "unmatched_labels": "Labels that found no row",
    "answers_correct": "Answers whose class was right",
    "trivial_correct": "The same for the commonest class",
    "answers_estimated": "Answers that were numbers, and whose labels have come",
    "answers_squared_error": "The sum of those answers' squared errors",
    "trivial_squared_error": "The same for the mean target",
}
_ANSWER_GAUGES = {
    "waiting": ("waiting_rows", "Answered rows that wait for their labels"),
    "early_labels": ("early_labels", "Labels that wait for their rows"),
    "novelty": ("novelty", "The mean novelty of about the last thousand rows"),
    "delay": ("label_delay_rows", "The mean number of answers between a row and its label"),
    "delay_seconds": ("label_delay_seconds", "The mean time between a row and its label"),
    "accuracy": ("answers_accuracy", "The accuracy of the answers as they were given"),
    "trivial_accuracy": ("trivial_accuracy", "The same for the commonest class"),
    "rmse": ("answers_rmse", "The root mean squared error of the answers as they were given"),
    "mae": ("answers_mae", "Their mean absolute error"),
    "trivial_rmse": ("trivial_rmse", "The root mean squared error of the mean target"),
}
_ERRORS = {
    "rmse": "The regressor's root mean squared error, over the whole run",
    "mae": "Its mean absolute error",
    "baseline_rmse": "The root mean squared error of Euclidean distance",
    "euclidean_vote_rmse": "The same, with the regressor's own vote and memory",
}


@dataclass(eq=False)  # Prometheus keys its collectors by hash.
class Status:
    """A consumer's health and progress, which its loop writes and the server's threads read.

    Its counters are those that have been saved, as Prometheus takes any step back for a reset.
    """

    report: Report
    counts: Counts | None = None  # None until they are known
    counters: dict[str, Measure] = field(default_factory=dict)
    problem: str | None = "starting"
    lag: int = 0
    partitions: int = 0
    revision: int = 0
    pinned: int = 0
    is_waiting: bool = False
    saved_at: float = 0.0
    last_step: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        status = cls(checkpoint.model.report())
        status.note_saved(checkpoint.counts, status.report)
        return status

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.saved_at = time.time()
        self.note_saved(checkpoint.counts, checkpoint.model.report())

    def note_saved(self, counts: Counts, report: Report) -> None:
        names = _COUNTERS | (_SUMS if counts.estimates else {})
        names |= _ANSWER_COUNTERS if counts.answers() else {}
        own = (Measure(name, names[name], getattr(counts, name), is_counter=True) for name in names)
        counters = dict(self.counters)
        for each in (*own, *report.measures()):
            if each.is_counter and each.value >= counters.get(each.name, each).value:
                counters[each.name] = each
        self.counts, self.report, self.counters = replace(counts), report, counters

    def current_problem(self) -> str | None:
        quiet = time.monotonic() - self.last_step
        return (
            f"the loop has been stuck for {quiet:.0f} s" if quiet > _STUCK_SECONDS else self.problem
        )

    def registry(self) -> CollectorRegistry:
        """Return a Prometheus registry of this status, and of the process."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return registry

    def collect(self) -> Iterator[Any]:
        """Return the metric families, as Prometheus asks of a collector."""
        gauges = (each for each in self.report.measures() if not each.is_counter)
        return map(_family, [*self.counters.values(), *self._measures(), *gauges])

    def _measures(self) -> Iterator[Measure]:
        for name, error in (self.counts or Counts()).errors().items():
            yield Measure(name, _ERRORS[name], error)
        for name, value in (self.counts or Counts()).answers().items():
            if name in _ANSWER_GAUGES:
                yield Measure(*_ANSWER_GAUGES[name], value)
        yield Measure("healthy", "1 while /health names no problem", self.current_problem() is None)
        yield Measure("lag_records", "Records not yet read, as of the last fetch", self.lag)
        yield Measure("partitions", "Partitions that this process reads", self.partitions)
        yield Measure("revision", "The last revision published", self.revision)
        yield Measure("pinned_revision", "The revision that is pinned, or 0", self.pinned)
        yield Measure("waiting", "1 while reading is paused for a batch solve", self.is_waiting)
        yield Measure("checkpoint_timestamp_seconds", "When this process last saved", self.saved_at)


def _family(measure: Measure) -> Any:
    kind = CounterMetricFamily if measure.is_counter else GaugeMetricFamily
    name = f"streamdml_{measure.name}"
    if measure.label is None:
        return kind(name, measure.meaning, measure.value)
    family = kind(name, measure.meaning, labels=[measure.label])
    for label, value in measure.value.items():
        family.add_metric([label], value)
    return family
