"""The learner for sparse rows, such as TF-IDF."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from river import base

from streamdml.base import sparse_rows
from streamdml.base.metric import Metric
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.validation import evidence, frames, options
from streamdml.compiled.layout import Floats
from streamdml.online.learner import PairPredictor
from streamdml.online.sparse.core import SparseCore
from streamdml.online.sparse.model import SparseModel
from streamdml.online.sparse.vocabulary import require_one_form
from streamdml.online.window import Neighbors


class SparseMetric(
    PairPredictor[SparseCore], base.MiniBatchClassifier, core=SparseCore, model=SparseModel
):
    """A k-nearest-neighbours classifier and pair learner for rows in which an absent feature is 0.

    It learns a vector for each feature name, such as a word, and compares rows by the cosine of
    their weighted sums. The exact cosine of the rows also has a say, which is large at first. A
    point is a dict, a vector or a row of a SciPy sparse matrix, and costs by its non-zeros.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, seed
        As for `OnlineITML`.
    n_components
        The length of each name's vector.
    init
        A sparse `Metric` to start from, with as many components.
    learning_rate
        The length of a step. With 0 it votes by the exact cosine alone.

    Examples
    --------
    >>> from river import feature_extraction
    >>> model = feature_extraction.TFIDF() | SparseMetric(seed=0)
    >>> model.learn_one("my card has not arrived", "delivery")
    >>> model.learn_one("the machine kept my cash", "cash machine")
    >>> model.predict_one("has a card arrived")
    'delivery'

    """

    __module__ = "streamdml"

    learning_rate: float

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int = 128,
        init: Metric | None = None,
        learning_rate: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            learning_rate=learning_rate,
            seed=seed,
        )

    # Labels

    def learn_one(self, x: Any, y: Any, w: float = 1.0, id: Hashable | None = None) -> None:
        """Learn from a labelled point, and keep it in the window, as `OnlineITML` does."""
        y, w, id = evidence.checked_label(y), evidence.checked_weight(w), evidence.checked_id(id)
        with self._journal.lock:
            self._core.require_room([y])
            row = self._row(x)
            if w:
                self._journal.learn_row(row, y, w, id)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, ids: Any = None) -> None:
        """Learn from each row of a table in turn. One bad row refuses them all."""
        with self._journal.lock:
            rows = self._together(self._rows(X))
            labels, weights, names = evidence.for_rows(len(rows), y, w, ids)
            self._core.require_room(labels)
            for row, label, weight, id in zip(rows, labels, weights, names, strict=True):
                if weight:
                    self._journal.learn_row(row, label, weight, id)

    def predict_one(self, x: Any, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        with self._journal.lock:
            return self._core.predict(self._row(x))

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability."""
        with self._journal.lock:
            shares = self._core.vote_shares(self._row(x))
            return dict(zip(self._core.window.labels, shares.tolist(), strict=True))

    def predict_many(self, X: Any) -> Any:
        """Return a label for each row: a series for a frame, and else an array."""
        with self._journal.lock:
            return frames.column_like(X, list(map(self._core.predict, self._rows(X))))

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        with self._journal.lock:
            shares, labels = [*map(self._core.vote_shares, self._rows(X))], self._core.window.labels
            return frames.table_like(X, np.reshape(shares, (len(shares), len(labels))), labels)

    def kneighbors(
        self, x: Any, n_neighbors: int | None = None, *, memory: bool = False
    ) -> Neighbors:
        """Return the `ids`, `labels` and `distances` of the window's nearest rows by its map.

        With `memory`, the long-term memory is searched too. For a table of points, which a sparse
        matrix always is, each of the three has a list for each point.
        """
        with self._journal.lock:
            wanted = self._core.plain_neighbors if n_neighbors is None else n_neighbors
            options.require_whole("n_neighbors", wanted, 1)
            if sparse_rows.is_point(x):
                return self._core.neighbors([self._row(x)], int(wanted), bool(memory))[0]
            return Neighbors._of_table(
                self._core.neighbors(self._rows(x), int(wanted), bool(memory))
            )

    def debug_one(self, x: Any) -> str:
        """Describe a prediction: the nearest rows that voted, and the features that they share."""
        with self._journal.lock:
            return self._core.explained(self._row(x))

    # The map

    def transform_one(self, x: Any) -> dict[Any, float]:
        """Return `Lx / ‖Lx‖`, keyed 0, 1, ... With no known feature it is all zeros."""
        with self._journal.lock:
            return dict(enumerate(self._core.project(self._row(x), as_published=True).tolist()))

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        with self._journal.lock:
            mapped = [self._core.project(row, as_published=True) for row in self._rows(X)]
            rank = self._core.store.rank
            return frames.table_like(X, np.reshape(mapped, (len(mapped), rank)), range(rank))

    # Other evidence

    def learn_pair(
        self, a: Any, b: Any, similar: bool | None = None, *, distance: None = None, w: float = 1.0
    ) -> None:
        """Learn that two points are similar, or that they are not. A `distance` is refused."""
        self.learn_pairs([a], [b], similar, distance=distance, w=w)

    def learn_pairs(
        self, A: Any, B: Any, similar: Any = None, *, distance: None = None, w: Any = 1.0
    ) -> None:
        """Learn from each row of `A` with that row of `B`, exactly as `learn_pair` would."""
        with self._journal.lock:
            first, second = self._rows(A), self._rows(B)
            evidence.require_equally_long(first, second)
            self._together(first + second)
            verdicts, are_distances = evidence.verdicts(similar, distance, len(first))
            if are_distances:
                self._core.refuse("distances")
            weights = evidence.each_or_all(w, len(first), evidence.checked_weight, "w")
            for a, b, verdict, weight in zip(first, second, verdicts, weights, strict=True):
                if weight:
                    self._journal.apply(SparseCore.learn_pair, a, b, bool(verdict), weight)

    def learn_triplet(self, anchor: Any, near: Any, far: Any, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`."""
        with self._journal.lock:
            rows = self._together([self._row(point) for point in (anchor, near, far)])
            if w := evidence.checked_weight(w):
                self._journal.apply(SparseCore.learn_triplet, rows, w)

    def _pair_log_odds(self, A: Any, B: Any) -> Floats:
        first, second = self._rows(A), self._rows(B)
        evidence.require_equally_long(first, second)
        return self._core.pair_log_odds(first, second)

    # Reading points

    @property
    def _multiclass(self) -> bool:
        return True

    def _row(self, x: Any) -> SparseRow:
        return self._core.vocabulary.read(x if type(x) is dict else sparse_rows.as_mapping(x))

    def _rows(self, X: Any) -> list[SparseRow]:
        return sparse_rows.each_read(self._core.vocabulary.read, X)

    def _together(self, rows: list[SparseRow]) -> Sequence[SparseRow]:
        if not self._core.vocabulary.places:
            require_one_form(rows)
        return rows
