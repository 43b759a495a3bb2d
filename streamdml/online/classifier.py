"""What the learners of classes do besides: probabilities, pairs, triplets and chunklets."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
from river import base

from streamdml.base import limits
from streamdml.base.features import Point
from streamdml.base.model.events import Chunklet, Event, Pair, Triplet
from streamdml.base.model.outputs import Output
from streamdml.base.validation import evidence, frames
from streamdml.compiled.layout import Floats
from streamdml.errors import InputError
from streamdml.online.core import Core
from streamdml.online.embedding import calibration
from streamdml.online.head.classes import ClassHead
from streamdml.online.learner import Learner
from streamdml.online.pair_queue import PairQueue

Prior = float | Literal["observed"]


class Classifier(Learner, base.MiniBatchClassifier):
    """A k-nearest-neighbours classifier that learns the distance it searches by."""

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability, which under a plain vote is its share of the votes."""
        with self._journal.lock:
            core = self._core
            asked, head = core.ask_point(x), cast(ClassHead, core.head)
            return dict(zip(head.labels, head.point_probabilities(*asked), strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        with self._journal.lock:
            core = self._core
            asked, head = core.ask_table(core.queries(X)), cast(ClassHead, core.head)
            return frames.table_like(X, head.probabilities(*asked), head.labels)

    def predict_pair(self, a: Point, b: Point, prior: Prior = "observed") -> float:
        """Return the probability that two points are similar, were a share `prior` of pairs so.

        By default the share is that among the pairs that it has learned, or a half until it has
        had both similar and dissimilar ones.
        """
        return float(self.predict_pairs([a], [b], prior)[0])

    def predict_pairs(self, A: Any, B: Any, prior: Prior = "observed") -> Floats:
        """Return what `predict_pair` does for each row of `A` with that row of `B`, as an array."""
        with self._journal.lock:
            core = self._core
            share = evidence.checked_prior(prior, core.similar_share)
            first, second = map(core.queries, (A, B))
            evidence.require_equally_long(first, second)
            odds = core.distance.pair_log_odds(first, second, core.events)
            return calibration.probabilities(odds, share)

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

        `OnlineLMNN` and `OnlineNCA` refuse pairs. `OnlineRCA` takes only similar ones, and
        `SparseMetric` no distances.
        """
        label, is_distance = evidence.pair_labels(similar, distance, None)
        with self._journal.lock:
            self._check_pairs(label, is_distance)
            pair = self._admit_points([a, b], w := evidence.checked_weight(w))
            if w and self._core.words is not None:
                self._journal.apply(Core.learn_records, *pair, label, is_distance, w)
            elif w:
                pairs = pair[None] if isinstance(pair, np.ndarray) else [pair]
                self._journal.apply(Core.learn_pairs, pairs, label, is_distance, np.array([w]))

    def learn_pairs(
        self, A: Any, B: Any, similar: Any = None, *, distance: Any = None, w: Any = 1.0
    ) -> None:
        """Learn from each row of `A` with that row of `B`, exactly as `learn_pair` would."""
        with self._journal.lock:
            schema, now = self._core.schema, self._core.events
            (first, second), plan, is_read = self._read_batch([A, B])
            evidence.require_equally_long(first, second)
            labels, are_distances = evidence.pair_labels(similar, distance, len(first))
            self._check_pairs(labels, are_distances)
            weights = evidence.each_or_all(w, len(first), evidence.checked_weight, "w")
            if not is_read:
                schema.check_in_turn(
                    list(map(self._core.without_words, (first, second))), weights, now
                )
                name = "distance" if are_distances else "similar"
                for a, b, label, weight in zip(first, second, labels, weights, strict=True):
                    self.learn_pair(a, b, **{name: label}, w=weight)
            elif len(used := np.flatnonzero(amounts := np.array(weights))):
                self._admit(plan, len(used))
                for places, pairs, size in schema.paired(first, second, used):
                    batch = pairs, labels[places], are_distances, amounts[places]
                    self._journal.apply_batch(size, Core.learn_pairs, *batch)

    def _check_pairs(self, labels: Floats, are_distances: bool) -> None:
        self._require(Pair)
        if kind := self._core.embedding.refused_pairs(labels, are_distances):
            self._refuse(kind)

    def _require(self, kind: type[Event]) -> None:
        if kind not in self.traits.takes:
            self._refuse(f"{kind.__name__.lower()}s")

    def learn_triplet(self, anchor: Point, near: Point, far: Point, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`. `OnlineRCA` refuses this."""
        self._require(Triplet)
        with self._journal.lock:
            points = self._admit_points([anchor, near, far], w := evidence.checked_weight(w))
            if w:
                self._journal.apply(Core.learn_triplet, points, w)

    def learn_chunklet(
        self,
        points: Any,
        w: float = 1.0,
        *,
        group: Hashable | None = None,
        differs_from: Iterable[Hashable] = (),
    ) -> None:
        """Learn that some points share a class. A later call with the same `group` extends it.

        `differs_from` names groups of another class. `OnlineLMNN`, `OnlineNCA` and `SparseMetric`
        refuse chunklets.
        """
        self._require(Chunklet)
        (group, others), w = (
            evidence.checked_groups(group, differs_from),
            evidence.checked_weight(w),
        )
        with self._journal.lock:
            rows, plan = self._core.schema.read_event(
                self._core.without_words(points), self._core.events
            )
            if not len(rows):
                raise InputError("a chunklet needs at least one point")
            limits.require_within(len(rows), limits.MOST_POINTS, "points in a chunklet")
            if w:
                self._admit(plan, 1)
                self._journal.apply_batch(rows.nbytes, Core.learn_chunklet, rows, w, group, others)

    @property
    def _multiclass(self) -> bool:
        return True

    # The model

    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        w, traits = event.weight, self.traits
        if (
            type(event) is Pair
            and Pair in traits.takes
            and not (traits.takes_sparse_rows or self._core.words)
        ):
            pair = event.a, event.b, event.similar, event.distance
            if self._queue.add(*pair, w):
                return ()
        self.end_batch()
        match event:
            case Pair():
                self._require(Pair)
                self.learn_pair(event.a, event.b, event.similar, distance=event.distance, w=w)
            case Triplet():
                self.learn_triplet(event.anchor, event.near, event.far, w)
            case Chunklet():
                others = event.differs_from or ()
                self.learn_chunklet(event.points, w, group=event.group, differs_from=others)
            case _:
                return super().apply(event, position)
        return ()

    @cached_property
    def _queue(self) -> PairQueue:
        return PairQueue(self._journal)

    def end_batch(self) -> None:
        if "_queue" in vars(self):
            self._queue.flush()
