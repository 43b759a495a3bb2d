"""The head for targets that are numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation import evidence
from streamdml.compiled import estimate
from streamdml.compiled.estimate import ESTIMATE, SCALE, UNORDERED, VOTES, Voter
from streamdml.compiled.index import neighbors
from streamdml.compiled.layout import TILE, Cache, Floats, IndexArrays, Row, Slots, aligned_zeros
from streamdml.compiled.mlkr import JUDGED_FROM
from streamdml.online.head.base import Head
from streamdml.online.index.base import Index
from streamdml.online.recent import RecentValues

_SHAPE = estimate.WEIGHT_ROWS, estimate.VOTERS
# The ridge, and the share of a row's say that is left after the next. Late errors come in runs.
_FIT, _LATE_FIT = (10.0, 0.999), (100.0, 0.9995)
_ERRORS, _FEWEST_ERRORS = 1000, 20  # behind an interval
_LATE_MISSES, _USUAL_COVERAGE = 0.95, 0.8
_BINS = _RECURRENCES = 4
_TARGET = int(Row.TARGET)
_ERROR_MEMORY, _FAR_APART = 100, 100.0


class NumberHead(Head):
    """A vote on a number, whose loss is the squared error. A target is its own code."""

    saved = {
        "_usual_error": float,
        **dict.fromkeys(("weights", "late_weights"), Array(_SHAPE[0], "voters")),
        "_baseline_weights": Array(*_SHAPE),
        **dict.fromkeys(("_errors", "_unordered_errors", "_late_errors"), Saved),
    }
    plain_types = frozenset[type]()
    checked = staticmethod(evidence.checked_target)
    first_on_words = estimate.VOTERS
    voters = {
        Voter.NEAREST: "the nearest rows",
        Voter.RECENT_ROWS: "the latest rows",
        Voter.LOCAL_FITS: "local fits",
        Voter.PREVIOUS_TARGETS: "the previous targets",
        Voter.RECENT_ERRORS: "recent errors",
        Voter.RECENT_MEAN: "mean targets",
    }

    def __init__(self, index: Index, n_neighbors: int | str) -> None:
        super().__init__(index, n_neighbors)
        self.weights, self.late_weights, self._baseline_weights = np.zeros((3, *_SHAPE))
        # Each is over the scale that was expected of it.
        self._errors, self._unordered_errors, self._late_errors = (
            RecentValues(_ERRORS) for _ in range(3)
        )
        self.learns_late, self._plain = True, self.n_neighbors * self.is_plain
        self._usual_error = 0.0  # squared, in the tests
        self._terms = self._blank_terms()

    def join(self, words: Index) -> None:
        super().join(words)
        more = [(0, 0), (0, estimate.MOST_VOTERS - estimate.VOTERS)]
        self.weights, self.late_weights = (
            np.pad(self.weights, more),
            np.pad(self.late_weights, more),
        )

    def says(self) -> tuple[float, float]:
        words = self.weights[0, Voter.WORDS :].sum()
        return 1 - words, words

    def restored(self) -> None:
        voters = estimate.MOST_VOTERS if self._words else estimate.VOTERS
        if self.weights.shape[1] != voters or not np.isfinite(self._index.targets()).all():
            raise ValueError("the targets do not match the rows")
        self._terms = self._blank_terms()

    def set_features(self, sources: Slots) -> None:
        self._terms = self._blank_terms()

    def _blank_terms(self) -> Floats:
        return aligned_zeros((estimate.TERM_ROWS + self._index.inputs, TILE), np.float64)

    # Predicting

    def _votes(self, point: bytes, late: bool) -> Floats:
        theta = self.late_weights if late else self.weights
        estimate.predict(self._index.arrays, point, self._plain, self.weights, theta, self._terms)
        if self._words is not None and not self.is_plain:
            estimate.add_words(self._words.arrays, theta, self._terms[0])
        return self._terms[0]  # type: ignore[no-any-return]

    def predict(self, point: bytes | None, late: bool, ordered: bool) -> float | None:
        if not self._index.ids:
            return None
        if point is None:
            return self.trivial_answer()
        return self._votes(point, late).item(ESTIMATE if ordered else UNORDERED)

    def interval(
        self, point: bytes | None, late: bool, ordered: bool, coverage: float
    ) -> tuple[float, float]:
        """Return the estimate plus its scale times two quantiles of recent errors over theirs.

        This is locally weighted conformal prediction (Lei et al. 2018).
        """
        errors = self._errors if ordered and not late else self._unordered_errors
        if late and self._late_errors.count >= _FEWEST_ERRORS:
            # They come in runs, so there are too few independent ones to show the whole tails.
            errors, coverage = self._late_errors, 1 - _LATE_MISSES * (1 - coverage)
        if not (errors.count and self._index.ids):
            return -np.inf, np.inf
        low = high = center = self.predict(point, late, ordered) or 0.0
        if point is not None:
            scale, (low, high) = self._terms.item(0, SCALE), errors.middle(coverage)
            low, high = center + scale * min(low, 0), center + scale * max(high, 0)
            if not self._index.arrays.cache[Cache.REMOTENESS]:
                return low, high
        slots, rows = self._index.slots(), self._index.rows  # Its nearest rows say little of it.
        targets = rows[_TARGET, slots[rows[Row.WEIGHT, slots] > 0]]
        usual = np.quantile(targets, [(1 - coverage) / 2, (1 + coverage) / 2]).tolist()
        return min(low, usual[0]), max(high, usual[1])

    def answer(self, point: bytes | None, late: bool, ordered: bool) -> dict[str, Any]:
        bounds = self.interval(point, late, ordered, _USUAL_COVERAGE)
        known = None if bounds[0] == -np.inf else bounds
        if known is None or point is None:
            return {"prediction": self.predict(point, late, ordered), "interval": known}
        estimated = self._terms.item(0, ESTIMATE if ordered else UNORDERED)  # `interval` has voted.
        return {"prediction": estimated, "interval": known}

    def trivial_answer(self) -> float:
        rows = self._index.rows[:, : self._index.window_rows]
        return float(rows[_TARGET] @ rows[Row.WEIGHT] / (rows[Row.WEIGHT].sum() or 1))

    def terms(self, point: bytes) -> Floats:
        return self._votes(point, bool(self.late_weights.any()))[:VOTES].copy()

    def predict_rows(self, rows: Floats, late: bool, ordered: bool) -> list[Any]:
        index = self._index
        points = (None if index.is_unknown(row) else index.locate(row) for row in rows)
        return [self.predict(point, late, ordered) or 0.0 for point in points]

    def plain_vote(self, arrays: IndexArrays, point: bytes, *, memory: bool) -> Any:
        return estimate.plain_vote(arrays, point, self.n_neighbors, memory, 0)

    def baseline_vote(self, arrays: IndexArrays, point: bytes) -> tuple[float, Floats]:
        arrays.cache[Cache.STAGE], terms, weights = 0, self._blank_terms(), self._baseline_weights
        estimate.predict(arrays, point, 0, weights, weights, terms)
        return terms.item(0, ESTIMATE), terms[0].copy()

    def learn_baseline(self, prediction: Floats, target: float) -> None:
        index = self._index
        if (
            index.count > JUDGED_FROM
            and index.rows[Row.WEIGHT, (index.count - 1) % index.window_size]
        ):
            estimate.learn(self._baseline_weights, prediction, target, 1.0, _FIT, self._terms)

    def in_words(self, row: Floats, late: bool, ordered: bool) -> str:
        return f"{self.predict_rows(row, late, ordered)[0]:.8g}"

    # Learning

    def encode(self, target: float, weight: float, row: bytes) -> tuple[float, float]:
        """Take an outlier's weight away. The first rows are judged once there are enough."""
        index = self._index
        known, count = index.rows[_TARGET], index.window_rows
        if count < JUDGED_FROM:
            return float(target), weight
        if index.count == JUDGED_FROM:
            for slot in range(count):
                if estimate.is_outlier(np.delete(known, slot), count - 1, known.item(slot)):
                    index.rows[Row.WEIGHT, slot], index.arrays.cache[Cache.STAGE] = 0, 0
        is_outlier = estimate.is_outlier(known, count, target) and not self._recurs(target, row)
        return float(target), 0.0 if is_outlier else weight

    def _recurs(self, target: float, row: bytes) -> bool:
        """Tell whether the latest few rows all have this very target, or most of the nearest."""
        index, nearest = self._index, np.zeros((1, _RECURRENCES), np.int64)
        neighbors(index.arrays, index.locate(row), True, nearest)
        slots = np.array([index.oldest_first()[-_RECURRENCES:], nearest[0]])
        latest, near = index.rows[_TARGET][slots] == target
        if is_foretold := bool(near.sum() >= _RECURRENCES - 1):  # So those were no outliers either.
            unweighted = slots[1, near & (index.rows[Row.WEIGHT, slots[1]] == 0)]
            index.rows[Row.WEIGHT, unweighted], index.arrays.cache[Cache.STAGE] = 1, 0
        return is_foretold or bool(latest.all())

    def learn(self, point: bytes | None, code: float, rate: float, is_selected: bool) -> float:
        self.error = 0.0
        if rate > 0 and self._index.count >= JUDGED_FROM:
            votes = self._terms[0] if point is None else self._votes(point, False)
            if point is not None:
                _count_error(self._errors, votes, ESTIMATE, code)
                _count_error(self._unordered_errors, votes, UNORDERED, code)
            self.error = estimate.learn(self.weights, votes, code, rate, _FIT, self._terms) + 1e-300
        return 0.0  # So every row is hard. Keeping those that it erred on would keep the noisiest.

    def learn_late(self, terms: Floats, code: float, rate: float) -> float:
        if rate > 0 and len(terms) == VOTES and terms[SCALE]:
            _count_error(self._late_errors, terms, ESTIMATE, code)
            estimate.learn(self.late_weights, terms.copy(), code, rate, _LATE_FIT, self._terms)
        return 0.0

    def test(
        self, views: Sequence[tuple[IndexArrays, Floats]], point: bytes, code: float, delay: int
    ) -> list[tuple[float, float]]:
        """A squared error e scores `4u / (4u + e)`, where u is the usual one."""
        votes = (
            estimate.plain_vote(own, point, self.n_neighbors, False, delay) for own, _ in views
        )
        errors, usual = [(each - code) ** 2 for each in votes], self._usual_error
        least = min(min(errors), _FAR_APART * usual or np.inf)
        self._usual_error = usual = usual + (least - usual) / min(self._index.count, _ERROR_MEMORY)
        return [(1 / (1 + error / (4 * usual + 1e-300)),) * 2 for error in errors]

    # Targets

    @property
    def trusts_targets(self) -> bool:
        return self._index.count > JUDGED_FROM

    def decoded(self, codes: Floats) -> list[Any]:
        return list(codes.tolist())

    def as_classes(self, codes: Floats) -> Floats:
        bounds = np.quantile(codes, np.arange(1, _BINS) / _BINS)
        return np.searchsorted(bounds, codes).astype(np.float64)

    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        low, high = min(own, default=np.inf), max(own, default=-np.inf)
        return [not low <= target <= high for target in others]


def _count_error(errors: RecentValues, votes: Floats, place: int, target: float) -> None:
    error, scale = target - votes.item(place), votes.item(SCALE)
    if scale or not error:
        errors.add(error and error / scale)
