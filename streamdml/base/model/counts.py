"""The counts of a run: records learned, rejected and lost, and how good its predictions were."""

import math
import operator
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from streamdml.base.model.outputs import Scored

_NOVELTY_KEPT = 0.999
_FEW_CLICKS = 10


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
    # Where `predict` events came. Once any has its label, the figures above are of those answers.
    answered: int | None = None
    joined: int | None = None  # with their labels
    waiting: int | None = None  # for them
    expired: int | None = None
    early_labels: int | None = None  # that wait for their rows
    unmatched_labels: int | None = None
    trivial_accuracy: float | None = None
    trivial_rmse: float | None = None
    delay_seconds: float | None = None
    novelty: float | None = None  # the mean, of about the last thousand answers
    skipped: int | None = None  # by a mapping
    repeated: int | None = None  # and so dropped

    def __str__(self) -> str:
        text = f"{self.events:,} events, {self.rejected:,} rejected"
        for name in ("lost", "skipped", "repeated"):
            if count := getattr(self, name):
                text += f", {count:,} {name}"
        if self.answered is not None:
            return text + self._of_answers()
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

    def _of_answers(self) -> str:
        text = f", {self.answered:,} answered, {self.joined:,} labelled, {self.waiting:,} waiting"
        for name in ("expired", "early_labels", "unmatched_labels"):
            if count := getattr(self, name):
                text += f", {count:,} {name.replace('_', ' ')}"
        if self.trivial_accuracy is not None:
            text += (
                f", accuracy {self.accuracy:.1%} (the commonest class {self.trivial_accuracy:.1%})"
            )
        if self.trivial_rmse is not None:
            text += f", RMSE {self.rmse:.4g} (the mean {self.trivial_rmse:.4g}), MAE {self.mae:.4g}"
        return text + (f", with labels {self.delay:,} rows late" if self.joined else "")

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
    clicks_read: int = 0
    clicks_refused: int = 0
    # Of `predict` events and their labels. The sums are of the answers as they were given.
    answered: int = 0
    joined: int = 0
    waiting: int = 0
    expired: int = 0
    early_labels: int = 0
    unmatched_labels: int = 0
    answers_classified: int = 0
    answers_correct: int = 0
    trivial_correct: int = 0
    answers_estimated: int = 0
    answers_squared_error: float = 0.0
    answers_absolute_error: float = 0.0
    trivial_squared_error: float = 0.0
    delay_rows: int = 0
    delay_seconds: float = 0.0
    delays_timed: int = 0
    novelty_sum: float = 0.0
    novelty_weight: float = 0.0

    def __str__(self) -> str:
        return str(self.totals())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, astuple(self), astuple(other)))

    @property
    def rows(self) -> int:
        """The rows that were learned with their labels."""
        return self.labeled + self.joined

    def click_failure(self) -> str | None:
        """Say so if most clicks were refused. They are few beside the impressions."""
        if 2 * self.clicks_refused <= self.clicks_read or self.clicks_refused < _FEW_CLICKS:
            return None
        return f"{self.clicks_refused:,} of the {self.clicks_read:,} clicks were refused"

    def add_answer(self, novelty: float) -> None:
        self.answered += 1
        self.novelty_sum = _NOVELTY_KEPT * self.novelty_sum + novelty
        self.novelty_weight = _NOVELTY_KEPT * self.novelty_weight + 1

    def add_joined(self, target: Any, prediction: Any, trivial: Any, *, is_number: bool) -> None:
        """Score an answer whose label has come. No prediction is a wrong class, and no number."""
        self.joined += 1
        if not is_number:
            self.answers_classified += 1
            self.answers_correct += bool(prediction == target)
            self.trivial_correct += bool(trivial == target)
        elif prediction is not None:
            self.answers_estimated += 1
            self.answers_squared_error += (prediction - target) ** 2
            self.answers_absolute_error += abs(prediction - target)
            self.trivial_squared_error += (
                (prediction if trivial is None else trivial) - target
            ) ** 2

    def answers(self) -> dict[str, Any]:
        """Return the figures of `Totals` for `predict` events, or none if neither kind has come."""
        if not (self.answered or self.early_labels or self.unmatched_labels):
            return {}
        names = "answered", "joined", "waiting", "expired", "early_labels", "unmatched_labels"
        figures = {name: getattr(self, name) for name in names}
        if self.answered:
            figures["novelty"] = self.novelty_sum / self.novelty_weight
        if self.joined:
            figures["delay"] = round(self.delay_rows / self.joined)
        if self.delays_timed:
            figures["delay_seconds"] = self.delay_seconds / self.delays_timed
        if count := self.answers_estimated:
            figures["rmse"] = math.sqrt(self.answers_squared_error / count)
            figures["mae"] = self.answers_absolute_error / count
            figures["trivial_rmse"] = math.sqrt(self.trivial_squared_error / count)
        elif self.answers_classified:
            figures["accuracy"] = self.answers_correct / self.joined
            figures["trivial_accuracy"] = self.trivial_correct / self.joined
        return figures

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
        scores = self.answers() if self.joined else scores | self.answers()
        skipped, repeated = self.skipped or (0 if is_mapped else None), self.repeated or None
        return Totals(
            self.events, self.rejected, self.lost, skipped=skipped, repeated=repeated, **scores
        )
