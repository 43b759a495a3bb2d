"""The counts of a run: records learned, rejected and lost, and how good its predictions were."""

import math
import operator
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from streamdml.base.model.outputs import Scored


@dataclass(frozen=True)
class Totals:
    """The counts as a user reads them. The accuracies are None until a label has been predicted."""

    events: int
    rejected: int
    lost: int = 0
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    euclidean_vote_accuracy: float | None = None  # of the learner's own vote and memory
    # The same where the targets are numbers.
    rmse: float | None = None
    mae: float | None = None
    baseline_rmse: float | None = None
    euclidean_vote_rmse: float | None = None
    delay: int | None = None  # the rows for which those figures assume that a label is unknown
    skipped: int | None = None  # by a mapping
    repeated: int | None = None  # and so dropped

    def __str__(self) -> str:
        text = f"{self.events:,} events, {self.rejected:,} rejected"
        for name in ("lost", "skipped", "repeated"):
            if count := getattr(self, name):
                text += f", {count:,} {name}"
        if self.accuracy is not None:
            text += f", accuracy {self.accuracy:.1%}"
            text += f" (standardised Euclidean {self.baseline_accuracy:.1%}"
            if self.euclidean_vote_accuracy is not None:
                text += f", and {self.euclidean_vote_accuracy:.1%} with the same vote"
            text += ")"
        if self.rmse is not None:
            text += f", RMSE {self.rmse:.4g} (standardised Euclidean {self.baseline_rmse:.4g}"
            if self.euclidean_vote_rmse is not None:
                text += f", and {self.euclidean_vote_rmse:.4g} with the same vote"
            text += ")" if self.mae is None else f"), MAE {self.mae:.4g}"
        if self.delay is not None:
            text += f", if labels come {f'{self.delay:,} rows late' if self.delay else 'at once'}"
        return text

    def without_accuracy(self) -> "Totals":
        return replace(
            self, accuracy=None, baseline_accuracy=None, euclidean_vote_accuracy=None, delay=None
        )

    def to_json(self) -> dict[str, Any]:
        values = asdict(self) | {"lost": self.lost or None}
        return {name: value for name, value in values.items() if value is not None}


@dataclass
class Counts:
    """The running counts of a run. They are saved in each checkpoint.

    The baselines predict only a sample of the rows. Their sums are estimates for all rows, from how
    they differed from the learner on that sample.
    """

    events: int = 0
    rejected: int = 0
    lost: int = 0
    labeled: int = 0
    correct: int = 0
    baseline_correct: int = 0
    euclidean_votes: int = 0
    euclidean_vote_correct: int = 0
    estimates: int = 0  # the labelled rows whose targets were numbers
    squared_error: float = 0.0
    absolute_error: float = 0.0
    baseline_squared_error: float = 0.0
    euclidean_vote_squared_error: float = 0.0
    unsampled_squared_error: float = 0.0  # `squared_error`, less what the sample makes of it
    skipped: int = 0
    repeated: int = 0
    forgotten: int = 0  # the requests to forget, which count among the events too

    def __str__(self) -> str:
        return str(self.totals())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, astuple(self), astuple(other)))

    def add_label(self, scored: Scored) -> None:
        """Count a row whose class was predicted before it was learned."""
        label, predicted, baselines = scored
        hit = bool(predicted == label)
        self.labeled += 1
        self.correct += hit
        self.baseline_correct += hit
        self.euclidean_vote_correct += hit
        if baselines is not None:
            rows, plain, same = baselines
            self.baseline_correct += rows * (bool(plain == label) - hit)
            if same is not None:
                self.euclidean_votes += rows
                self.euclidean_vote_correct += rows * (bool(same == label) - hit)

    def add_number(self, scored: Scored) -> None:
        """Count a row whose number was estimated before it was learned."""
        if scored.prediction is None:
            return
        target = float(scored.target)
        error, (rows, plain, same) = scored.prediction - target, scored.baselines or (0, None, None)
        self.labeled += 1
        self.estimates += 1
        self.squared_error += error**2
        self.absolute_error += abs(error)
        self.unsampled_squared_error += (1 - rows) * error**2
        if plain is not None:
            self.baseline_squared_error += rows * (plain - target) ** 2
        if same is not None:
            self.euclidean_votes += rows
            self.euclidean_vote_squared_error += rows * (same - target) ** 2

    def errors(self) -> dict[str, float]:
        """Return the errors of `Totals`, or none if no number has been estimated."""
        if not (count := self.estimates):
            return {}
        errors = {"rmse": math.sqrt(self.squared_error / count), "mae": self.absolute_error / count}
        sampled = self.squared_error - self.unsampled_squared_error
        scale = (self.squared_error / sampled if sampled > 0 else 1) / count
        errors["baseline_rmse"] = math.sqrt(scale * self.baseline_squared_error)
        if self.euclidean_votes:
            errors["euclidean_vote_rmse"] = math.sqrt(scale * self.euclidean_vote_squared_error)
        return errors

    def _share(self, hits: int) -> float:
        return min(max(hits / self.labeled, 0.0), 1.0)

    def totals(self, *, is_mapped: bool = False) -> Totals:
        scores: dict[str, Any] = self.errors()
        if self.labeled and not scores:
            scores["accuracy"] = self._share(self.correct)
            scores["baseline_accuracy"] = self._share(self.baseline_correct)
            if self.euclidean_votes:
                scores["euclidean_vote_accuracy"] = self._share(self.euclidean_vote_correct)
        scores["delay"] = 0 if scores else None
        skipped, repeated = self.skipped or (0 if is_mapped else None), self.repeated or None
        return Totals(
            self.events, self.rejected, self.lost, skipped=skipped, repeated=repeated, **scores
        )
