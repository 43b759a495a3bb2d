"""The public methods of the classifiers for dense rows, and those for other evidence."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from river import base

from streamdml.base import limits
from streamdml.base.features import Point
from streamdml.base.validation import evidence, frames
from streamdml.compiled.layout import Floats
from streamdml.errors import InputError
from streamdml.online import calibration, intake
from streamdml.online.core import Core
from streamdml.online.dense import DenseLearner
from streamdml.online.learner import PairPredictor

_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache


class OnlineLearner(DenseLearner, PairPredictor[Core], base.MiniBatchClassifier):
    """A k-nearest-neighbours classifier that learns the distance it searches by.

    A method that refuses its input raises `InputError` and leaves the model as it was.
    Evidence with a weight `w` of 0 is checked, and then left out. Threads may share a learner: each
    call holds its lock. An event that an interrupt cuts short is not learned at all.
    """

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability, which under a plain vote is its share of the votes."""
        with self._journal.lock:
            core = self._core
            shares = core.vote_shares(self._query_bytes(x))
            return dict(zip(core.window.labels, shares.tolist(), strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        with self._journal.lock:
            _, shares = self._core.vote_on_rows(self._queries(X), True)
            return frames.table_like(X, shares, self._core.window.labels)

    def _pair_log_odds(self, A: Any, B: Any) -> Floats:
        core, (first, second) = self._core, map(self._queries, (A, B))
        evidence.require_equally_long(first, second)
        return calibration.log_odds(core.arrays.distance_stats, core.distances(first, second))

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
        with self._journal.lock:
            self._core.check_pairs(verdict, is_distance)
            w = evidence.checked_weight(w)
            pair = self._admit_points([a, b], w)
            if w:
                self._journal.apply(
                    Core.take_pairs, pair[None], verdict, is_distance, np.array([w])
                )

    def learn_pairs(
        self, A: Any, B: Any, similar: Any = None, *, distance: Any = None, w: Any = 1.0
    ) -> None:
        """Learn from each row of `A` with that row of `B`, exactly as `learn_pair` would."""
        with self._journal.lock:
            core = self._core
            plan, (first, second) = self._read_batch([A, B], copy=False)
            evidence.require_equally_long(first, second)
            verdicts, are_distances = evidence.verdicts(similar, distance, len(first))
            core.check_pairs(verdicts, are_distances)
            weights = evidence.each_or_all(w, len(first), evidence.checked_weight, "w")
            if plan is None:
                intake.check_in_turn(core, [first, second], weights)
                name = "distance" if are_distances else "similar"
                for a, b, verdict, weight in zip(first, second, verdicts, weights, strict=True):
                    self.learn_pair(a, b, **{name: verdict}, w=weight)
            elif len(used := np.flatnonzero(amounts := np.array(weights))):
                self._admit(plan, len(used))
                if len(used) < len(first):
                    first, second = first[used], second[used]
                verdicts, amounts = verdicts[used], amounts[used]
                most = _NUMBERS_AT_ONCE // (2 * core.features.width + 1) + 1
                for start in range(0, len(first), most):
                    part = slice(start, start + most)
                    pairs = np.stack([first[part], second[part]], axis=1)
                    batch = pairs, verdicts[part], are_distances, amounts[part]
                    self._journal.apply(Core.take_pairs, *batch)

    def learn_triplet(self, anchor: Point, near: Point, far: Point, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`. `OnlineRCA` refuses this."""
        with self._journal.lock:
            if not self._core.takes_triplets:
                self._core.refuse("triplets")
            w = evidence.checked_weight(w)
            points = self._admit_points([anchor, near, far], w)
            if w:
                self._journal.apply(Core.take_triplet, points, w)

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
        with self._journal.lock:
            if not self._core.takes_chunklets:
                self._core.refuse("chunklets")
            group, others = evidence.checked_groups(group, differs_from)
            w = evidence.checked_weight(w)
            points = intake.as_points(self._core.features, points)
            plan = intake.plan(self._core, [points], 1)
            rows = plan.features.rows(points)
            if not len(rows):
                raise InputError("a chunklet needs at least one point")
            limits.require_within(len(rows), limits.MOST_POINTS, "points in a chunklet")
            if w:
                self._admit(plan, 1)
                self._journal.apply(Core.take_chunklet, rows, w, group, others)

    @property
    def _multiclass(self) -> bool:
        return True
