"""What every online learner answers to: River's classifier methods, and each kind of evidence."""

import abc
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np
from river import base

from streamdml.compiled import baseline, mapping
from streamdml.compiled import window as search
from streamdml.compiled.layout import Arrays, Floats, Scalar, Vote, stored_rows
from streamdml.errors import InputError
from streamdml.features import Point, is_sequence
from streamdml.online import space
from streamdml.online.calibration import probability_similar
from streamdml.online.state import LearnerState
from streamdml.online.window import Neighbors
from streamdml.utils.linalg import lengths
from streamdml.validation import evidence, frames, options

_ROWS = int(Scalar.ROWS)
_PLAIN_LABELS = frozenset({str, int, bool})
# The window is in single precision, and RCA's lags a little, so more rows are measured exactly.
_SPARE_NEIGHBORS = 8
_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache


class OnlineLearner(LearnerState, base.MiniBatchClassifier):
    """A k-nearest-neighbours classifier that learns the distance it searches by.

    A method that refuses its input raises `InputError` and leaves the model as it was.
    Evidence with a weight `w` of 0 is checked, and then left out.
    """

    _learns_from: ClassVar[str]
    _takes_chunklets: ClassVar[bool] = False
    _scaled: baseline.Scaled | None = None

    # Labels

    def learn_one(self, x: Point, y: Any, w: float = 1.0, id: Hashable | None = None) -> None:
        """Learn from a labelled point, and keep it in the window.

        `w` scales both the step and the row's vote. `kneighbors` names the row by `id`, which by
        default is the number of labelled rows before it.
        """
        if type(y) not in _PLAIN_LABELS:
            y = evidence.checked_label(y)
        if type(w) is not float or w != 1.0:
            w = evidence.checked_weight(w)
        if id is not None:
            id = evidence.checked_id(id)
        if y not in self._window.codes:
            self._window.require_room([y])
        row = self._features.complete_bytes(x) or self._admit_points([x], w).tobytes()
        if w:
            self._keep(row, y, w, id)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, ids: Any = None) -> None:
        """Learn from each row of a frame or a 2-D array in turn. One bad row refuses them all."""
        features = self._features_with(X)
        rows = features.rows(X)
        count = len(rows)
        labels = evidence.each(y, count, evidence.checked_label, "y")
        weights = evidence.each_or_all(w, count, evidence.checked_weight, "w")
        names = evidence.each_or_all(ids, count, evidence.checked_id, "ids")
        self._window.require_room(labels)
        if features is not self._features and is_sequence(X):
            # Each dict's new features must join when its turn comes.
            for arguments in zip(X, labels, weights, names, strict=True):
                self.learn_one(*arguments)
        elif any(weights):
            self._adopt(features)
            for row, label, weight, id in zip(rows, labels, weights, names, strict=True):
                if weight:
                    self._keep(row.tobytes(), label, weight, id)

    def predict_one(self, x: Point, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        return self._predict(self._query_bytes(x))

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's share of the votes. A row's vote is its weight over its distance."""
        shares = self._shares(self._query_bytes(x))
        return dict(zip(self._window.labels, shares.tolist(), strict=True))

    def predict_many(self, X: Any) -> Any:
        """Return a label for each row: a series for a frame, and else an array."""
        return frames.column_like(X, [self._predict(row.tobytes()) for row in self._queries(X)])

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        rows, labels = self._queries(X), self._window.labels
        shares = np.empty((len(rows), len(labels)))
        for row, line in zip(rows, shares, strict=True):
            line[:] = self._shares(row.tobytes())
        return frames.table_like(X, shares, labels)

    def kneighbors(self, x: Point, n_neighbors: int | None = None) -> Neighbors:
        """Return the `ids`, `labels` and `distances` of the window's nearest rows, in order."""
        wanted = self.n_neighbors if n_neighbors is None else n_neighbors
        options.require_whole("n_neighbors", wanted, 1)
        row, arrays, window = self._query(x), self._arrays, self._window
        if not window.labels:
            return Neighbors([], [], [])
        slots = np.zeros(min(2 * int(wanted) + _SPARE_NEIGHBORS, stored_rows(arrays)), np.int64)
        search.neighbors(arrays, row.tobytes(), slots)
        distances = self._distances(arrays.raw[slots], row)
        best = np.argsort(distances, kind="stable")[:wanted]
        return Neighbors(
            [window.ids[slot] for slot in slots[best]],
            [window.labels[int(code)] for code in arrays.votes[Vote.LABEL, slots[best]]],
            distances[best].tolist(),
        )

    # The map

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return `L(x - center)`, keyed 0, 1, ... Before any learning it is all zeros."""
        mapped = self._project(self._query(x))
        return dict(enumerate(mapped.tolist())) or dict.fromkeys(range(self._rank_for([x])), 0.0)

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        mapped = self._mapped(space.centered(self._arrays, self._queries(X)).T).T
        if not self._features.width:
            mapped = np.zeros((len(mapped), self._rank_for(X)))
        return frames.table_like(X, mapped, range(mapped.shape[1]))

    def predict_pair(self, a: Point, b: Point) -> float:
        """Return the probability that two points are similar, were half of all pairs so."""
        first, second = self._query(a), self._query(b)
        distance = min(float(self._distances(first[None], second)[0]), 1e150)
        return probability_similar(self._arrays.distance_stats, distance**2)

    # Other evidence

    def learn_pair(
        self,
        a: Point,
        b: Point,
        similar: bool | None = None,
        *,
        distance: float | None = None,
        w: float = 1.0,
    ) -> None:
        """Learn that two points are similar, dissimilar, or a given (plain) distance apart.

        `OnlineLMNN` and `OnlineNCA` refuse pairs, and `OnlineRCA` takes only similar ones.
        """
        verdict, is_distance = evidence.verdicts(similar, distance, None)
        self._check_pairs(verdict, is_distance)
        w = evidence.checked_weight(w)
        pair = self._admit_points([a, b], w)
        if w:
            self._learn_pairs(pair[None], verdict, is_distance, np.array([w]))
            self._events += 1

    def learn_pairs(
        self, A: Any, B: Any, similar: Any = None, *, distance: Any = None, w: Any = 1.0
    ) -> None:
        """Learn from each row of `A` with that row of `B`, exactly as `learn_pair` would."""
        features = self._features_with(A, B)
        first, second = features.rows(A, copy=False), features.rows(B, copy=False)
        if len(first) != len(second):
            raise InputError(f"A has {len(first)} rows, but B has {len(second)}")
        verdicts, are_distances = evidence.verdicts(similar, distance, len(first))
        self._check_pairs(verdicts, are_distances)
        weights = np.array(evidence.each_or_all(w, len(first), evidence.checked_weight, "w"))
        used = weights > 0
        if features is not self._features and is_sequence(A) and is_sequence(B):
            # Each dict's new features must join when its turn comes.
            name = "distance" if are_distances else "similar"
            for a, b, verdict, weight in zip(A, B, verdicts, weights, strict=True):
                self.learn_pair(a, b, **{name: verdict}, w=weight)
        elif used.any():
            self._adopt(features)
            if not used.all():
                first, second, verdicts, weights = (
                    each[used] for each in (first, second, verdicts, weights)
                )
            most = _NUMBERS_AT_ONCE // (2 * features.width + 1) + 1
            for start in range(0, len(first), most):
                part = slice(start, start + most)
                pairs = np.stack([first[part], second[part]], axis=1)
                self._learn_pairs(pairs, verdicts[part], are_distances, weights[part])
                self._events += len(pairs)

    def learn_triplet(self, anchor: Point, near: Point, far: Point, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`. `OnlineRCA` refuses this."""
        self._refuse("triplets")

    def learn_chunklet(
        self,
        points: Any,
        w: float = 1.0,
        *,
        group: Hashable | None = None,
        differs_from: Iterable[Hashable] = (),
    ) -> None:
        """Learn that some points share a class. A later call with the same `group` extends it.

        `differs_from` names groups of another class. `OnlineLMNN` and `OnlineNCA` refuse chunklets.
        """
        if not self._takes_chunklets:
            self._refuse("chunklets")
        group, others = evidence.checked_groups(group, differs_from)
        w = evidence.checked_weight(w)
        features = self._features_with(points)
        rows = features.rows(points)
        if not len(rows):
            raise InputError("a chunklet needs at least one point")
        if w:
            self._adopt(features)
            self._events += 1
            self._learn_chunklet(rows, w, group, others)

    # For the engine

    def _room(self) -> int | None:
        """How many more events can be learned without waiting. None if it never waits."""
        return None

    def _release(self) -> None:
        """End any process that works for this learner. It can still carry on."""

    def _report(self) -> dict[str, Any]:
        """What a run's summary says beside its counts."""
        return {}

    def _rehearse(self, rows: Floats, labels: Sequence[Hashable]) -> tuple[int, int]:
        """Predict each checked row, then learn it. Count the metric's hits, and the baseline's."""
        correct = baseline_correct = 0
        for row, label in zip(map(bytes, rows), labels, strict=True):
            baseline_correct += self._predict_baseline(row) == label
            correct += self._predict(row) == label
            self._keep(row, label, 1.0, None)
        return correct, baseline_correct

    # For subclasses

    @abc.abstractmethod
    def _learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        """Store a row and learn from it. Tell whether a refresh is due."""

    def _check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        self._refuse("pairs")

    def _learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        """Learn from (n, 2, d) `pairs` that `_check_pairs` has let through."""
        self._refuse("pairs")

    def _learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        self._refuse("chunklets")

    def _refuse(self, kind: str) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} cannot learn from {kind}, only from {self._learns_from}; "
            "OnlineITML takes every kind"
        )

    def _admit_points(self, points: Sequence[Point], weight: float) -> Floats:
        """Read one event's points, as its last check, and make room for their new features."""
        rows = [self._features.complete_row(point) for point in points]
        if any(row is None for row in rows):
            features = self._features_with(points)
            rows = [features.row(point) for point in points]
            if weight:
                self._adopt(features)
        return np.array(rows)

    @property
    def _multiclass(self) -> bool:
        return True

    def _keep(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        window, number = self._window, int(self._arrays.scalars.item(_ROWS))
        if number < window.size and number == len(self._arrays.raw):
            self._make_room(min(2 * number + 64, window.size))
        self._events += 1
        if self._learn_labeled(row, window.add(number, label, id), weight):
            self._refresh()

    def _make_room(self, rows: int) -> None:
        rank, width = self._arrays.components.shape
        self._arrays = space.enlarged(self._arrays, rank, width, rows)

    def _project(self, row: Floats) -> Floats:
        mapped = np.empty(len(self._arrays.components))
        mapping.project(self._arrays, row, mapped)
        return mapped

    def _rank_for(self, table: Any) -> int:
        return self._rank(self._features_with(table).width)

    def _query(self, x: Point) -> Floats:
        if self._features.width:
            return self._features.row(x)
        return self._queries([x])[0]  # type: ignore[no-any-return]

    def _query_bytes(self, x: Point) -> bytes:
        return self._features.complete_bytes(x) or self._query(x).tobytes()

    def _queries(self, X: Any) -> Floats:
        if self._features.width:
            return self._features.rows(X)
        # A model with no features yet still checks what it is asked about.
        return np.empty((len(self._features_with(X).rows(X)), 0))

    def _predict(self, row: bytes) -> Any:
        labels = self._window.labels
        return labels[search.predict(self._arrays, row, self.n_neighbors)] if labels else None

    def _predict_with_baseline(self, x: Point) -> tuple[Any, Any]:
        """Predict by the metric, and by standardised Euclidean distance over the same window."""
        row = self._query_bytes(x)
        plain = self._predict_baseline(row)  # First: it overwrites the survey that learning reuses.
        return self._predict(row), plain

    def _predict_baseline(self, row: bytes) -> Any:
        arrays, scaled, labels = self._baseline_arrays, self._scaled, self._window.labels
        if not labels:
            return None
        shape = len(arrays.mapped), self._features.width
        if scaled is None or scaled.tiles.shape[:2] != shape:
            scaled = self._scaled = baseline.Scaled.blank(*shape)
        return labels[baseline.predict(arrays, scaled, row, self.n_neighbors)]

    @property
    def _baseline_arrays(self) -> Arrays:
        return self._arrays

    def _shares(self, row: bytes) -> Floats:
        shares = np.zeros(len(self._window.labels))
        search.vote_shares(self._arrays, row, self.n_neighbors, shares)
        return shares

    def _distances(self, rows: Floats, origin: Floats) -> Floats:
        arrays = self._arrays
        differences = space.centered(arrays, rows) - space.centered(arrays, origin)
        return lengths(self._mapped(differences.T))
