"""The head for classes: their labels, and the vote on them."""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.features import realigned
from streamdml.base.storage import id_digest
from streamdml.base.storage.saved import KEYS, Array
from streamdml.base.validation import evidence
from streamdml.base.validation.labels import FractionalLabels
from streamdml.base.validation.nesting import require_small_keys
from streamdml.compiled import vote
from streamdml.compiled.layout import Cache, Floats, IndexArrays, Slots
from streamdml.compiled.vote import CLASS_HEADER, VOTERS, Prediction, Voter
from streamdml.online.head.base import Head
from streamdml.online.index.base import Index

ALWAYS_KEPT = 64  # With no more classes than this, none is dropped.
_CREDIT_PER_ROW = 4  # the windows for which a row keeps its class known after it has left
_SHORTEST_PERIOD = 100
_LIKELIEST = 5
_FIRST_SUM = 10.0  # AdaGrad's, which keeps the first steps short
# It starts close to the plain vote of five rows.
_FIRST_WEIGHTS = {Voter.WINDOW + 1: 0.3, Voter.ALL_ROWS: 0.2, Voter.ALL_ROWS + 1: 0.3}
_FIRST_WEIGHTS |= {Voter.ALL_ROWS + 2: 0.2, Voter.LINEAR: 0.1, Voter.COPIES: 1.0}


def first_weights() -> Floats:
    weights = np.array([np.zeros(VOTERS), np.full(VOTERS, _FIRST_SUM)])
    weights[0, list(_FIRST_WEIGHTS)] = list(_FIRST_WEIGHTS.values())
    return weights


class ClassHead(Head):
    """A vote on targets that are only equal or not. A class's code is its place in `labels`."""

    saved = {
        "labels": KEYS,
        "review_at": int,
        "_credits": list[int],
        "_first_ids": list[int],
        "weights": Array(2, VOTERS),
        "_baseline_weights": Array(2, VOTERS),
        "table": Array(None, None, used=lambda head: head.table[: len(head.labels)]),
    }
    plain_types = frozenset({str, int, bool})
    checked = staticmethod(evidence.checked_label)
    voters = {
        Voter.RECENT_ROWS: "the latest rows",
        Voter.WINDOW: "the window",
        Voter.ALL_ROWS: "window and memory",
        Voter.PREVIOUS_LABEL: "the previous label",
        Voter.RECENT_CLASSES: "class shares",
        Voter.LINEAR: "a linear model",
        Voter.COPIES: "equal rows",
    }

    def __init__(self, index: Index, n_neighbors: int | str) -> None:
        super().__init__(index, n_neighbors)
        self.labels: list[Hashable] = []
        self._credits: list[int] = []  # by code: the reviews that a class may still miss
        self._first_ids: list[int] = []  # by code: the digest of its first row's id, or 0
        self._fractional_labels = FractionalLabels()
        self.weights, self._baseline_weights = first_weights(), first_weights()
        self.table = np.zeros((0, CLASS_HEADER + 2 * (index.inputs + 1)))  # see `compiled.vote`
        self._link()

    def restored(self) -> None:
        count = len(self.labels)
        if not (
            len(set(self.labels)) == len(self._credits) == len(self._first_ids) == count
            and self.table.shape[1] == CLASS_HEADER + 2 * (self._index.inputs + 1)
            and np.isin(self._index.targets(), range(count)).all()
        ):
            raise ValueError("the classes do not match the rows")
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self._link()

    def _link(self) -> None:
        """Keep room in `table` for one more class, and make room for a prediction."""
        count = 0 if self.is_plain else len(self.labels)
        if len(self.table) <= count and not self.is_plain:
            self.table = np.pad(self.table, [(0, count + count // 4 + 4 - len(self.table)), (0, 0)])
        self._prediction = self._blank_prediction(count)

    def _blank_prediction(self, classes: int) -> Prediction:
        terms = np.zeros((VOTERS + 3, classes))
        return Prediction(terms, np.zeros(self._index.inputs + 1), classes)

    # Predicting

    def predict(self, point: bytes) -> Any:
        if not self.labels:
            return None
        if self.is_plain:
            return self.labels[
                vote.plain_vote(self._index.arrays, point, self.n_neighbors, True, 0)[0]
            ]
        return self.labels[
            vote.predict(self._index.arrays, point, self.weights, self.table, self._prediction)
        ]

    def prediction(self, point: bytes) -> Prediction:
        vote.predict(self._index.arrays, point, self.weights, self.table, self._prediction)
        return self._prediction

    def predict_rows(self, rows: Any) -> list[Any]:
        winners = self._votes(rows, 0)[0].tolist()
        return [self.labels[code] for code in winners] if self.labels else [None] * len(rows)

    def probabilities(self, rows: Any) -> Floats:
        return self._votes(rows, len(self.labels))[1]

    def point_probabilities(self, point: bytes) -> list[float]:
        if not self.is_plain:
            return self.prediction(point).terms[vote.RESULT].tolist()  # type: ignore[no-any-return]
        shares = np.zeros((1, len(self.labels)))
        vote.plain_shares(
            self._index.arrays, point, self.n_neighbors, np.zeros(1, np.int64), shares
        )
        return shares[0].tolist()  # type: ignore[no-any-return]

    def _votes(self, rows: Any, classes: int) -> tuple[Slots, Floats]:
        winners, shares, end = np.zeros(len(rows), np.int64), np.zeros((len(rows), classes)), 0
        for points, count in self._index.located(rows) if self.labels else ():
            start, end, arrays = end, end + count, self._index.arrays
            out = winners[start:end], shares[start:end]
            if self.is_plain:
                vote.plain_shares(arrays, points, self.n_neighbors, *out)
            else:
                vote.predict_rows(arrays, points, self.weights, self.table, self._prediction, *out)
        return winners, shares

    def plain_vote(self, arrays: IndexArrays, point: bytes, *, memory: bool) -> Any:
        return self.labels[vote.plain_vote(arrays, point, self.n_neighbors, memory, 0)[0]]

    def baseline_vote(self, arrays: IndexArrays, point: bytes) -> tuple[Any, Prediction]:
        arrays.cache[Cache.STAGE], kept = 0, self._blank_prediction(len(self.labels))
        return self.labels[
            vote.predict(arrays, point, self._baseline_weights, self.table, kept)
        ], kept

    def learn_baseline(self, prediction: Prediction, target: Hashable) -> None:
        if prediction.classes == len(self.labels):  # Or classes have come or gone since.
            vote.learn(self._baseline_weights, self.table[:0], prediction, self.codes[target], 1.0)

    def in_words(self, row: Any) -> str:
        shares = self.probabilities(row)[0]
        best = np.argsort(-shares, kind="stable")[:_LIKELIEST]
        return ", ".join(f"{self.labels[code]} {shares[code]:.1%}" for code in best)

    # Learning

    def encode(self, target: Hashable, weight: float) -> tuple[float, float]:
        return self.codes.get(target, len(self.labels)), weight

    def learn(self, point: bytes, code: int, rate: float) -> float:
        if self.is_plain:
            return vote.plain_vote(self._index.arrays, point, self.n_neighbors, True, code)[1]
        return self.learn_from(self.prediction(point), code, rate)

    def learn_from(self, prediction: Prediction, code: int, rate: float) -> float:
        return vote.learn(self.weights, self.table, prediction, code, rate)

    def test(
        self, views: Sequence[tuple[IndexArrays, Floats]], point: bytes, code: float
    ) -> list[tuple[float, float]]:
        votes = (vote.test(arrays, point, self.n_neighbors, code, stats) for arrays, stats in views)
        return [(float(winner == code), share) for winner, share in votes]

    # Targets

    def decoded(self, codes: Floats) -> list[Any]:
        return [self.labels[code] for code in codes.astype(np.int64).tolist()]

    def as_classes(self, codes: Floats) -> Floats:
        return codes

    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        known = set(own)
        return [label not in known for label in others]

    def set_features(self, sources: Slots) -> None:
        header, rest = np.split(self.table, [CLASS_HEADER], axis=1)
        halves = [np.c_[realigned(half, sources, 0.0), half[:, -1]] for half in np.hsplit(rest, 2)]
        self.table = np.hstack([header, *halves])
        self._link()

    # Classes

    def require_room(self, targets: Sequence[Hashable]) -> None:
        """Refuse labels only if the window itself would have too many classes."""
        new = set(targets).difference(self.codes)
        require_small_keys(new, "label")
        self._fractional_labels.add(new)
        if new and self._index.window_size >= limits.MOST_CLASSES:
            classes = set(targets)
            if len(classes) + len(self.labels) > limits.MOST_CLASSES:
                classes.update(compress(self.labels, self._window_counts()))
                limits.require_within(len(classes), limits.MOST_CLASSES, "classes")

    def add(self, target: Hashable, id: Hashable | None) -> None:
        if target not in self.codes:
            self.codes[target] = len(self.labels)
            self.labels.append(target)
            self._credits.append(0)
            self._first_ids.append(0 if id is None else id_digest(id))
            self._link()

    def review(self, target: Hashable) -> Slots | None:
        index, is_kept = self._index, np.ones(len(self.labels), np.bool_)
        if index.number >= self.review_at:
            self.review_at = index.number + max(index.window_size, _SHORTEST_PERIOD)
            if len(self.labels) > ALWAYS_KEPT:
                rows = self._window_counts()
                credits = self._credits + np.where(rows > 0, _CREDIT_PER_ROW * rows, -1)
                self._credits, is_kept = credits.tolist(), credits >= 0
        if target not in self.codes and is_kept.sum() >= limits.MOST_CLASSES:
            is_kept = self._window_counts() > 0
        return self._keep(is_kept)

    def forget(self, digests: Collection[int], before: Floats) -> Slots | None:
        self._first_ids = [0 if id in digests else id for id in self._first_ids]
        had, has = self._counts(before) > 0, self._counts(self._index.targets()) > 0
        return self._keep(has | (np.array(self._first_ids, np.bool_) & ~had & has.any()))

    def _window_counts(self) -> Slots:
        return self._counts(self._index.targets(memory=False))

    def _counts(self, codes: Floats) -> Slots:
        return np.bincount(codes.astype(np.int64), minlength=len(self.labels))

    def _keep(self, is_kept: NDArray[np.bool_]) -> Slots | None:
        if is_kept.all():
            return None
        self.labels = list(compress(self.labels, is_kept))
        self._credits = list(compress(self._credits, is_kept))
        self._first_ids = list(compress(self._first_ids, is_kept))
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self.table = self.table[np.flatnonzero(is_kept[: len(self.table)])]
        self._link()
        return np.where(is_kept, np.cumsum(is_kept) - 1, -1)
