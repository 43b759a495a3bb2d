"""What a run has done so far."""

import operator
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any


@dataclass
class Counts:
    events: int = 0
    rejected: int = 0
    lost: int = 0
    labeled: int = 0
    correct: int = 0
    baseline_correct: int = 0

    def __str__(self) -> str:
        return in_words(self.summary())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, astuple(self), astuple(other)))

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"events": self.events, "rejected": self.rejected}
        if self.lost:
            summary["lost"] = self.lost
        if self.labeled:
            summary["accuracy"] = self.correct / self.labeled
            summary["baseline_accuracy"] = self.baseline_correct / self.labeled
        return summary


def in_words(summary: Mapping[str, Any]) -> str:
    counted = (name for name in ("events", "rejected", "lost") if name in summary)
    text = ", ".join(f"{summary[name]:,} {name}" for name in counted)
    if "accuracy" in summary:
        text += f", accuracy {summary['accuracy']:.1%}"
        text += f" (standardised Euclidean {summary['baseline_accuracy']:.1%})"
    if summary.get("scores"):
        text += f", serving {summary['leader']}"
    if "learned" in summary:
        text += f"; {summary['learned']:,} learned from"
        text += f", {summary['waiting_impressions']:,} waiting for clicks"
        text += f", {summary['switches']:,} new metrics served"
    if "solves" in summary:
        text += f"; {summary['solves']:,} solves, {summary['failed_solves']:,} failed"
        text += f", {summary['skipped_solves']:,} skipped"
    return text
