"""The head for targets that are numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdml.base.storage.saved import Array
from streamdml.base.validation import evidence
from streamdml.compiled import estimate
from streamdml.compiled.estimate import Voter
from streamdml.compiled.layout import TILE, Cache, Floats, IndexArrays, Row, Slots, aligned_zeros
from streamdml.compiled.mlkr import JUDGED_FROM
from streamdml.online.head.base import Head
from streamdml.online.index.base import Index

_BINS = 4
_TARGET = int(Row.TARGET)
_ERROR_MEMORY, _FAR_APART = 100, 100.0


class NumberHead(Head):
    """A vote on a number, whose loss is the squared error. A target is its own code."""

    saved = {"_usual_error": float} | dict.fromkeys(
        ("weights", "_baseline_weights"), Array(estimate.WEIGHT_ROWS, estimate.VOTERS)
    )
    plain_types = frozenset[type]()
    checked = staticmethod(evidence.checked_target)
    voters = {
        Voter.NEAREST: "the nearest rows",
        Voter.RECENT_ROWS: "the latest rows",
        Voter.LOCAL_FITS: "local fits",
        Voter.PREVIOUS_TARGETS: "the previous targets",
        Voter.RECENT_ERRORS: "recent errors",
    }

    def __init__(self, index: Index, n_neighbors: int | str) -> None:
        super().__init__(index, n_neighbors)
        self.weights, self._baseline_weights = np.zeros((2, estimate.WEIGHT_ROWS, estimate.VOTERS))
        self._usual_error = 0.0  # squared, in the tests
        self._terms = self._blank_terms()

    def restored(self) -> None:
        if not np.isfinite(self._index.targets()).all():
            raise ValueError("the targets do not match the rows")
        self._terms = self._blank_terms()

    def set_features(self, sources: Slots) -> None:
        self._terms = self._blank_terms()

    def _blank_terms(self) -> Floats:
        return aligned_zeros((estimate.TERM_ROWS + self._index.inputs, TILE), np.float64)

    # Predicting

    def predict(self, point: bytes) -> float | None:
        index = self._index
        if not index.ids:
            return None
        if self.is_plain:
            return estimate.plain_vote(index.arrays, point, self.n_neighbors, True)
        return estimate.predict(index.arrays, point, self.weights, self._terms)

    def prediction(self, point: bytes) -> Floats:
        estimate.predict(self._index.arrays, point, self.weights, self._terms)
        votes: Floats = self._terms[0]
        return votes

    def predict_rows(self, rows: Floats) -> list[Any]:
        return [self.predict(row.tobytes()) or 0.0 for row in rows]

    def plain_vote(self, arrays: IndexArrays, point: bytes, *, memory: bool) -> Any:
        return estimate.plain_vote(arrays, point, self.n_neighbors, memory)

    def baseline_vote(self, arrays: IndexArrays, point: bytes) -> tuple[float, Floats]:
        arrays.cache[Cache.STAGE], terms = 0, self._blank_terms()
        return estimate.predict(arrays, point, self._baseline_weights, terms), terms[0].copy()

    def learn_baseline(self, prediction: Floats, target: float) -> None:
        index = self._index
        if (
            index.count > JUDGED_FROM
            and index.rows[Row.WEIGHT, (index.count - 1) % index.window_size]
        ):
            estimate.learn(self._baseline_weights, prediction, target, 1.0, self._terms)

    def in_words(self, row: Floats) -> str:
        return f"{self.predict_rows(row)[0]:.8g}"

    # Learning

    def encode(self, target: float, weight: float) -> tuple[float, float]:
        """Take an outlier's weight away. The first rows are judged once there are enough."""
        index = self._index
        known, count = index.rows[_TARGET], index.window_rows
        if count < JUDGED_FROM:
            return float(target), weight
        if index.count == JUDGED_FROM:
            for slot in range(count):
                if estimate.is_outlier(np.delete(known, slot), count - 1, known.item(slot)):
                    index.rows[Row.WEIGHT, slot], index.arrays.cache[Cache.STAGE] = 0, 0
        return float(target), 0.0 if estimate.is_outlier(known, count, target) else weight

    def learn(self, point: bytes, code: float, rate: float) -> float:
        if rate > 0 and self._index.count >= JUDGED_FROM and not self.is_plain:
            self.learn_from(self.prediction(point), code, rate)
        return 0.0  # So every row is hard. Keeping those that it erred on would keep the noisiest.

    def learn_from(self, prediction: Floats, code: float, rate: float) -> None:
        estimate.learn(self.weights, prediction, code, rate, self._terms)

    def test(
        self, views: Sequence[tuple[IndexArrays, Floats]], point: bytes, code: float
    ) -> list[tuple[float, float]]:
        """A squared error e scores `4u / (4u + e)`, where u is the usual one."""
        votes = (estimate.plain_vote(arrays, point, self.n_neighbors, False) for arrays, _ in views)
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
