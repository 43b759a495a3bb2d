"""What a model reports of itself, and a run's summary, which sets that beside the counts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from streamdml.base.model.counts import Totals
from streamdml.base.storage import typed


class Measure(NamedTuple):
    """A Prometheus metric, named without its prefix.

    With a `label`, `value` maps each value of that label to a number.
    """

    name: str
    meaning: str
    value: Any
    is_counter: bool = False
    label: str | None = None


@dataclass(frozen=True)
class Report:
    """A model's report. This one is empty: a subclass's fields are keys of the run's summary."""

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return typed(values, cls)

    @classmethod
    def pooled(cls, reports: Sequence[Self], weights: Sequence[float]) -> Self:
        """Return one report for a group, from those of its partitions."""
        return reports[0]

    @property
    def warning(self) -> str | None:
        """What looks wrong, given that all records have been read."""
        return None

    def to_json(self) -> dict[str, Any]:
        """Return the fields, less those that are None."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def in_words(self) -> str:
        """Return what follows the counts in a line of the log."""
        return ""

    def measures(self) -> Iterable[Measure]:
        """Return what the monitor serves beside the counts."""
        return ()

    def with_items(self, count: int) -> Self:
        """Return the report of a model that has this many items, which are held elsewhere."""
        return self


@dataclass(frozen=True)
class RunSummary:
    """The result of a run so far. Its JSON is what `consume` returns and `--json` prints."""

    learner: str
    totals: Totals
    report: Report
    revision: int | None = None
    failure: str | None = None  # if most of the recent records were rejected

    @classmethod
    def from_json(cls, values: Mapping[str, Any], report: type[Report]) -> Self:
        totals = typed(values, Totals)
        optional = values.get("revision"), values.get("failure")
        return cls(values["learner"], totals, report.from_json(values), *optional)

    def to_json(self) -> dict[str, Any]:
        optional = {"revision": self.revision, "failure": self.failure}
        given = {name: value for name, value in optional.items() if value is not None}
        return {"learner": self.learner} | self.totals.to_json() | self.report.to_json() | given

    def in_words(self) -> str:
        return f"{self.totals}{self.report.in_words()}"


def weighted_mean(values: Iterable[float], weights: Sequence[float]) -> float:
    total = sum(value * weight for value, weight in zip(values, weights, strict=True))
    return total / (sum(weights) or 1.0)
