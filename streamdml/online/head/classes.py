"""The head for classes: their labels, and the vote on them."""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress
from operator import itemgetter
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
from streamdml.compiled.index import MEASURED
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

_UNORDERED = np.ones(VOTERS)
_UNORDERED[: Voter.WINDOW] = _UNORDERED[Voter.PREVIOUS_LABEL : Voter.USUAL_CLASSES] = 0
_BY_NEAREST = np.zeros(VOTERS)
_BY_NEAREST[[*range(Voter.ALL_ROWS, Voter.PREVIOUS_LABEL), Voter.COPIES]] = 0.3, 0.7, 0.9, 1.0
_FIRST_HITS, _HITS_KEPT = (3.0, 3.0), 0.95
_ON_WORDS = np.ones((VOTERS, 1))  # The voters that ask no neighbour are there already.
_ON_WORDS[Voter.PREVIOUS_LABEL : Voter.LINEAR] = 0
_NO_WEIGHTS, _SAY_BESIDE_WORDS = np.zeros((2, 0)), 0.3
_LATE_RIDGE, _LATE_KEPT = 200.0, 0.9999


def first_weights() -> Floats:
    weights = np.array([np.zeros(VOTERS), np.full(VOTERS, _FIRST_SUM)])
    weights[0, list(_FIRST_WEIGHTS)] = list(_FIRST_WEIGHTS.values())
    return weights


def _unordered(weights: Floats, fresh: Floats) -> Floats:
    """Return θ without the voters that go by order.

    Where labels have come in runs, the other weights are no guide either, as the window, the linear
    voter and the classes' shares all lean toward the latest class. The nearest rows then decide.
    """
    in_runs = min(max((fresh.item(0, Voter.PREVIOUS_LABEL) - 0.2) / 0.3, 0.0), 1.0)
    parts = weights[0].reshape(-1, VOTERS)
    says = parts[:, Voter.ALL_ROWS : Voter.PREVIOUS_LABEL].sum(axis=1, keepdims=True).clip(1e-9)
    by_nearest = _BY_NEAREST * says / says.sum()
    return np.reshape(parts * ((1 - in_runs) * _UNORDERED) + in_runs * by_nearest, (1, -1))


class ClassHead(Head):
    """A vote on targets that are only equal or not. A class's code is its place in `labels`."""

    saved = {
        "labels": KEYS,
        "review_at": int,
        "_runs": tuple[int, int],
        "_credits": list[int],
        "_first_ids": list[int],
        "weights": Array(2, "voters"),
        "late_weights": Array(None, "voters"),
        "_word_table": Array(None, None, used=lambda head: head._word_table[: len(head.labels)]),
        "_baseline_weights": Array(2, VOTERS),
        "_selected_hits": tuple[float, float],
        "table": Array(None, None, used=lambda head: head.table[: len(head.labels)]),
    }
    plain_types = frozenset({str, int, bool})
    checked = staticmethod(evidence.checked_label)
    first_on_words = VOTERS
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
        self._runs = 0, -1  # of rows with one class: their number, and the last one's code
        self._fractional_labels = FractionalLabels()
        self.weights, self._baseline_weights = first_weights(), first_weights()
        self.late_weights = np.zeros((1 + VOTERS, VOTERS))  # θ, and then Σ g gᵀ
        self._selected_hits = _FIRST_HITS  # the recent hits, and those that it expected
        self.table = np.zeros((0, CLASS_HEADER + 2 * (index.inputs + 1)))  # see `compiled.vote`
        self._word_table = np.zeros((0, 0))
        self._link()

    def join(self, words: Index) -> None:
        """The voters on words start as a new learner's, and the others with less of their say."""
        super().join(words)
        own, self.weights = self.weights, np.hstack([self.weights, first_weights()])
        self.weights[0, :VOTERS] = own[0] * _SAY_BESIDE_WORDS * bool(self._index.inputs)
        self.late_weights = np.zeros((1 + 2 * VOTERS, 2 * VOTERS))
        self._word_table = np.zeros((len(self.table), CLASS_HEADER + 2 * (words.inputs + 1)))
        self._link()

    def says(self) -> tuple[float, float]:
        dense, words = (
            self.weights[0].reshape(2, -1)[:, Voter.WINDOW : Voter.PREVIOUS_LABEL].sum(axis=1)
        )
        return dense, words

    def restored(self) -> None:
        count, words = len(self.labels), self._words
        voters = VOTERS * (2 if words else 1)
        if not (
            len(set(self.labels)) == len(self._credits) == len(self._first_ids) == count
            and self.table.shape[1] == CLASS_HEADER + 2 * (self._index.inputs + 1)
            and self.late_weights.shape == (1 + voters, voters)
            and self._word_table.shape[1] == (CLASS_HEADER + 2 * (words.inputs + 1) if words else 0)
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
        self._prediction = self._blank_prediction(count, VOTERS * bool(self._words))
        if self._words is not None:
            missing = len(self.table) - len(self._word_table)
            self._word_table = np.pad(self._word_table, [(0, max(missing, 0)), (0, 0)])
            self._on_words = Prediction(
                np.zeros((vote.TERM_ROWS, count)), np.zeros(self._words.inputs + 1), count
            )
            self._words.arrays.cache[Cache.STAGE] = min(
                self._words.arrays.cache[Cache.STAGE], MEASURED
            )

    def _ask_words(self, words: Index) -> None:
        """Write the terms on the point's words, which fade where no row has any of them."""
        vote.predict(words.arrays, b"", _NO_WEIGHTS, self._word_table, self._on_words)
        say = 1 - words.arrays.cache[Cache.REMOTENESS]
        self._prediction.terms[vote.TERM_ROWS :] = self._on_words.terms[:VOTERS] * (say * _ON_WORDS)

    def _blank_prediction(self, classes: int, more: int = 0) -> Prediction:
        terms = np.zeros((vote.TERM_ROWS + more, classes))
        return Prediction(terms, np.zeros(self._index.inputs + 1), classes)

    # Predicting

    def _weights(self, late: bool, ordered: bool) -> Floats:
        weights = self.late_weights if late and self.late_weights[0].any() else self.weights
        # Late labels of a sorted file say nothing of the rows that will be asked after it.
        is_trusted = ordered and not (late and self.is_sorted)
        return weights if is_trusted else _unordered(weights, self.weights)

    def predict(self, point: bytes | None, late: bool, ordered: bool) -> Any:
        if not self.labels:
            return None
        if point is None:
            return self.trivial_answer()
        arrays = self._index.arrays
        if self.is_plain:
            return self.labels[vote.plain_vote(arrays, point, self.n_neighbors, True, 0)[0]]
        if self._words is not None:
            self._ask_words(self._words)
        weights = self.weights if ordered and not late else self._weights(late, ordered)
        return self.labels[vote.predict(arrays, point, weights, self.table, self._prediction)]

    def answer(self, point: bytes | None, late: bool, ordered: bool) -> dict[str, Any]:
        if not self.labels:
            return {"prediction": None, "probabilities": []}
        shares = zip(self.labels, self.point_probabilities(point, late, ordered), strict=True)
        ranked = sorted(shares, key=itemgetter(1), reverse=True)
        best = self.predict(point, late, ordered) if self.is_plain else ranked[0][0]
        return {"prediction": best, "probabilities": ranked}

    def trivial_answer(self) -> Any:
        return self.labels[self._window_counts().argmax()]

    def terms(self, point: bytes) -> Floats:
        self.predict(point, False, True)
        terms = self._prediction.terms
        return np.concatenate((terms[:VOTERS], terms[vote.TERM_ROWS :]), axis=None)

    def predict_rows(self, rows: Any, late: bool, ordered: bool) -> list[Any]:
        winners = self._votes(rows, 0, self._weights(late, ordered))[0].tolist()
        return [self.labels[code] for code in winners] if self.labels else [None] * len(rows)

    def probabilities(self, rows: Any, late: bool, ordered: bool) -> Floats:
        return self._votes(rows, len(self.labels), self._weights(late, ordered))[1]

    def point_probabilities(self, point: bytes | None, late: bool, ordered: bool) -> list[float]:
        if point is None:
            return ((counts := self._window_counts()) / counts.sum()).tolist()  # type: ignore[no-any-return]
        if not self.is_plain:
            self.predict(point, late, ordered)
            return self._prediction.terms[vote.RESULT].tolist()  # type: ignore[no-any-return]
        shares, winner = np.zeros((1, len(self.labels))), np.zeros(1, np.int64)
        vote.plain_shares(self._index.arrays, point, self.n_neighbors, winner, shares)
        return shares[0].tolist()  # type: ignore[no-any-return]

    def _votes(self, rows: Any, classes: int, weights: Floats) -> tuple[Slots, Floats]:
        winners, shares, end = np.zeros(len(rows), np.int64), np.zeros((len(rows), classes)), 0
        for points, count in self._index.located(rows) if self.labels else ():
            start, end, arrays = end, end + count, self._index.arrays
            out = winners[start:end], shares[start:end]
            if self.is_plain:
                vote.plain_shares(arrays, points, self.n_neighbors, *out)
            else:
                if self._words is not None:
                    self._ask_words(self._words)
                vote.predict_rows(arrays, points, weights, self.table, self._prediction, *out)
        for place in compress(range(len(rows)), map(self._index.is_unknown, rows)):
            usual = self.point_probabilities(None, False, False)
            winners[place], shares[place] = np.argmax(usual), usual[:classes]
        return winners, shares

    def plain_vote(self, arrays: IndexArrays, point: bytes, *, memory: bool) -> Any:
        return self.labels[vote.plain_vote(arrays, point, self.n_neighbors, memory, 0)[0]]

    def baseline_vote(self, arrays: IndexArrays, point: bytes) -> tuple[Any, Prediction]:
        arrays.cache[Cache.STAGE], kept = 0, self._blank_prediction(len(self.labels))
        return self.labels[
            vote.predict(arrays, point, self._baseline_weights, self.table, kept)
        ], kept

    def learn_baseline(self, prediction: Prediction, target: Hashable) -> None:
        if prediction.classes <= len(self.labels):  # Or classes have gone since.
            code = self.codes.get(target, len(self.labels))
            vote.learn(self._baseline_weights, self.table[:0], prediction, code, 1.0)

    def in_words(self, row: Any, late: bool, ordered: bool) -> str:
        shares = self.probabilities(row, late, ordered)[0]
        best = np.argsort(-shares, kind="stable")[:_LIKELIEST]
        return ", ".join(f"{self.labels[code]} {shares[code]:.1%}" for code in best)

    # Learning

    @property
    def is_sorted(self) -> bool:
        runs = self._runs[0]
        return 2 < runs <= 2 * len(self.labels) and 5 * runs <= self._index.count

    def encode(self, target: Hashable, weight: float, row: Any) -> tuple[float, float]:
        return self.codes.get(target, len(self.labels)), weight

    def learn(self, point: bytes | None, code: int, rate: float, is_selected: bool) -> float:
        arrays, given, trust = self._index.arrays, self._prediction, 1.0
        if code != self._runs[1]:
            self._runs = self._runs[0] + 1, code
        if self.is_plain:
            return vote.plain_vote(arrays, point or b"", self.n_neighbors, True, code)[1]
        if self._words is not None and point is not None:
            self._ask_words(self._words)
        weights = self.weights if is_selected else _NO_WEIGHTS
        best = code if point is None else vote.predict(arrays, point, weights, self.table, given)
        if is_selected and best < given.classes:
            hits, expected = (_HITS_KEPT * each for each in self._selected_hits)
            self._selected_hits = (
                hits + (best == code),
                expected + given.terms.item(vote.RESULT, best),
            )
            trust = self._trust()
        else:
            self._selected_hits = _FIRST_HITS
        share = vote.learn(self.weights, self.table, given, code, rate * trust)
        if self._words is None:
            return share
        return max(
            share, vote.learn(_NO_WEIGHTS, self._word_table, self._on_words, code, rate * trust)
        )

    def _trust(self) -> float:
        """Return 1, or less where the labelled rows have under half of the hits that it expects.

        Corrections alone would teach it that every voter is always wrong.
        """
        hits, expected = self._selected_hits
        return min(2 * hits / expected, 1.0) ** 4

    def learn_late(self, terms: Floats, code: int, rate: float) -> float:
        """Take an online Newton step (Hazan, Agarwal and Kale 2007): `θ += (λI + Σ g gᵀ)⁻¹ g`.

        Late errors come in long runs, which AdaGrad's steps would chase.
        """
        terms, theta, products = (
            terms.reshape(self.weights.shape[1], -1),
            self.late_weights[0],
            self.late_weights[1:],
        )
        if not theta.any():
            theta[:] = _unordered(self.weights, self.weights)[0]
        if code >= terms.shape[1]:
            return 0.0
        odds = np.exp((scores := theta @ terms) - scores.max())
        slopes = rate * self._trust() * (terms[:, code] - terms @ odds / odds.sum())
        products[:] = _LATE_KEPT * products + slopes[:, None] * slopes
        theta += np.linalg.solve(products + _LATE_RIDGE * np.eye(len(theta)), slopes)
        return max(vote.nearest_share(part, code) for part in (terms, terms[-VOTERS:]))

    def test(
        self, views: Sequence[tuple[IndexArrays, Floats]], point: bytes, code: float, delay: int
    ) -> list[tuple[float, float]]:
        return [vote.test(own, point, self.n_neighbors, code, stats, delay) for own, stats in views]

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
        self._word_table = self._word_table[np.flatnonzero(is_kept[: len(self._word_table)])]
        self.table = self.table[np.flatnonzero(is_kept[: len(self.table)])]
        self._link()
        return np.where(is_kept, np.cumsum(is_kept) - 1, -1)
