"""What a learner's targets are, classes or numbers: how they are checked, voted on and scored."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from streamdml.base.validation import evidence
from streamdml.compiled import baseline, estimate, targets, vote
from streamdml.compiled import window as search
from streamdml.compiled.layout import Floats, Vote
from streamdml.online import vote as votes
from streamdml.online.voting import SERVED
from streamdml.online.window import NumberWindow, Window

if TYPE_CHECKING:
    from streamdml.online.core import Core

_LIKELIEST = 5
_TARGET_BINS = 4
_LABEL = int(Vote.LABEL)


class Task(Protocol):
    """All that a dense learner does differently for classes and for numbers, but for its step."""

    has_classes: bool
    window_class: type[Window]
    vote_class: type[votes.Vote]
    voters: dict[int, str]  # the place of each kind's first weight, with its name
    plain_types: frozenset[type]  # of the targets that need no check
    checked: Callable[[Any], Any]

    def review(self, core: "Core", number: int, target: Any, weight: float) -> float:
        """Prepare for row `number`, whose target is new or is due a review. Return its weight."""

    def predict(self, core: "Core", row: bytes, which: int = SERVED) -> Any:
        """Return the target that a vote gives, or None if there is no row."""

    def predict_rows(self, core: "Core", rows: Floats) -> list[Any]:
        """Return what a user gets for each row."""

    def predict_baseline(self, core: "Core", scaled: baseline.Scaled, row: bytes) -> Any:
        """Do the same by the plain vote, under standardised Euclidean distance."""

    def in_words(self, core: "Core", row: bytes) -> str:
        """Describe a prediction."""

    def as_classes(self, codes: Floats) -> Floats:
        """Return a class for each of some rows, such that rows of one class should be near."""

    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        """Mark the `others` that are unlike all of its `own` targets."""


class Classes(Task):
    """Targets that are only equal or not."""

    has_classes = True
    window_class, vote_class = Window, votes.ClassVote
    plain_types = frozenset({str, int, bool})
    checked = staticmethod(evidence.checked_label)

    def __init__(self) -> None:
        self.voters = {
            vote.Voter.RECENT_ROWS: "the latest rows",
            vote.Voter.WINDOW: "the window",
            vote.Voter.ALL_ROWS: "window and memory",
            vote.Voter.PREVIOUS_LABEL: "the previous label",
            vote.Voter.RECENT_CLASSES: "class shares",
            vote.Voter.LINEAR: "a linear model",
            vote.Voter.COPIES: "equal rows",
        }

    def review(self, core: "Core", number: int, target: Hashable, weight: float) -> float:
        core.review_classes(number, target)
        return weight

    def predict(self, core: "Core", row: bytes, which: int = SERVED) -> Any:
        labels = core.window.labels
        if not labels:
            return None
        if core.voting is None:
            return labels[search.predict(core.arrays, row, core.plain_neighbors)]
        return labels[core.voting.predict(core, row, which)]

    def predict_rows(self, core: "Core", rows: Floats) -> list[Any]:
        return core.vote_on_rows(rows, False)[0]

    def predict_baseline(self, core: "Core", scaled: baseline.Scaled, row: bytes) -> Any:
        labels, arrays = core.window.labels, core.baseline_arrays
        return (
            labels[baseline.predict(arrays, scaled, row, core.plain_neighbors)] if labels else None
        )

    def in_words(self, core: "Core", row: bytes) -> str:
        return likeliest(core.window.labels, core.vote_shares(row))

    def as_classes(self, codes: Floats) -> Floats:
        return codes

    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        known = set(own)
        return [label not in known for label in others]


class Numbers(Task):
    """Targets that are numbers, whose loss is the squared error."""

    has_classes = False
    window_class, vote_class = NumberWindow, votes.NumberVote
    plain_types = frozenset[type]()
    checked = staticmethod(evidence.checked_target)

    def __init__(self) -> None:
        self.voters = {
            estimate.Voter.NEAREST: "the nearest rows",
            estimate.Voter.RECENT_ROWS: "the latest rows",
            estimate.Voter.LOCAL_FITS: "local fits",
            estimate.Voter.PREVIOUS_TARGETS: "the previous targets",
            estimate.Voter.RECENT_ERRORS: "recent errors",
        }

    def review(self, core: "Core", number: int, target: float, weight: float) -> float:
        """Take a wild target's weight away. The first rows are judged once there are enough."""
        known, count = core.arrays.votes[_LABEL], len(core.window.ids)
        if count < targets.JUDGED_FROM:
            return weight
        if number == targets.JUDGED_FROM:
            for slot in range(count):
                if targets.is_wild(np.delete(known, slot), count - 1, known.item(slot)):
                    core.arrays.votes[Vote.WEIGHT, slot] = 0
                    core.rows_changed()
        return 0.0 if targets.is_wild(known, count, target) else weight

    def predict(self, core: "Core", row: bytes, which: int = SERVED) -> Any:
        if core.voting is not None and (core.window.ids or core.voting.memory.ids):
            return core.voting.predict(core, row, which)
        return targets.estimate(core.arrays, row, core.plain_neighbors) if core.window.ids else None

    def predict_rows(self, core: "Core", rows: Floats) -> list[Any]:
        return [self.predict(core, row.tobytes()) or 0.0 for row in rows]

    def predict_baseline(self, core: "Core", scaled: baseline.Scaled, row: bytes) -> Any:
        arrays, has_rows = core.baseline_arrays, bool(core.window.ids)
        return baseline.estimate(arrays, scaled, row, core.plain_neighbors) if has_rows else None

    def in_words(self, core: "Core", row: bytes) -> str:
        return f"{self.predict(core, row):.8g}"

    def as_classes(self, codes: Floats) -> Floats:
        bounds = np.quantile(codes, np.arange(1, _TARGET_BINS) / _TARGET_BINS)
        return np.searchsorted(bounds, codes).astype(np.float64)

    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        low, high = min(own, default=np.inf), max(own, default=-np.inf)
        return [not low <= target <= high for target in others]


def likeliest(labels: Sequence[Hashable], shares: Floats) -> str:
    best = np.argsort(-shares, kind="stable")[:_LIKELIEST]
    return ", ".join(f"{labels[code]} {shares[code]:.1%}" for code in best)


CLASSES, NUMBERS = Classes(), Numbers()
