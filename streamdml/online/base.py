"""The public methods of the learners for dense rows: a classifier's, and those for evidence."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from operator import length_hint
from typing import Any

import numpy as np
from river import base

from streamdml.compiled.layout import Floats
from streamdml.errors import InputError
from streamdml.features import Point, is_one_point
from streamdml.online import calibration, intake, space
from streamdml.online.core import Core
from streamdml.online.explanation import explained
from streamdml.online.learner import JournaledLearner
from streamdml.online.model import OnlineModel
from streamdml.online.window import Neighbors
from streamdml.validation import evidence, frames, options

_PLAIN_LABELS = frozenset({str, int, bool})
_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache


class OnlineLearner(JournaledLearner[Core], base.MiniBatchClassifier, model=OnlineModel):
    """A k-nearest-neighbours classifier that learns the distance it searches by.

    A method that refuses its input raises `InputError` and leaves the model as it was.
    Evidence with a weight `w` of 0 is checked, and then left out. Threads may share a learner: each
    call holds its lock. An event that an interrupt cuts short is not learned at all.
    """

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
        journal = self._journal
        try:  # A `with` statement here and in `predict_one` would add 7% to the cost of a row.
            journal.lock.acquire()
            core = journal.intact or journal.core
            if y not in core.window.codes:
                core.require_room([y])
            row = core.features.complete_bytes(x) or self._admit_points([x], w).tobytes()
            if w:
                journal.learn_row(row, y, w, id)
        finally:
            try:  # noqa: SIM105
                journal.lock.release()
            except RuntimeError:  # Ctrl-C came while it waited for the lock.
                pass

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, ids: Any = None) -> None:
        """Learn from each row of a frame or a 2-D array in turn. One bad row refuses them all."""
        with self._journal.lock:
            core = self._core
            plan, (rows,) = self._read_batch([X], copy=True)
            labels, weights, names = evidence.for_rows(len(rows), y, w, ids)
            core.require_room(labels)
            if plan is None:
                intake.check_in_turn(core, [rows], weights)
                for x, label, weight, id in zip(rows, labels, weights, names, strict=True):
                    row = (
                        core.features.complete_bytes(x) or self._admit_points([x], weight).tobytes()
                    )
                    if weight:
                        self._journal.learn_row(row, label, weight, id)
            elif any(weights):
                self._admit(plan, sum(map(bool, weights)))
                for row, label, weight, id in zip(rows, labels, weights, names, strict=True):
                    if weight:
                        self._journal.learn_row(row.tobytes(), label, weight, id)

    def predict_one(self, x: Point, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        journal = self._journal
        try:
            journal.lock.acquire()
            core = journal.intact or journal.core
            return core.predict(core.features.complete_bytes(x) or self._query(x).tobytes())
        finally:
            try:  # noqa: SIM105
                journal.lock.release()
            except RuntimeError:
                pass

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability, which under a plain vote is its share of the votes."""
        with self._journal.lock:
            core = self._core
            shares = core.vote_shares(self._query_bytes(x))
            return dict(zip(core.window.labels, shares.tolist(), strict=True))

    def predict_many(self, X: Any) -> Any:
        """Return a label for each row: a series for a frame, and else an array."""
        with self._journal.lock:
            return frames.column_like(X, self._core.vote_on_rows(self._queries(X), False)[0])

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        with self._journal.lock:
            _, shares = self._core.vote_on_rows(self._queries(X), True)
            return frames.table_like(X, shares, self._core.window.labels)

    def kneighbors(
        self, x: Any, n_neighbors: int | None = None, *, memory: bool = False
    ) -> Neighbors:
        """Return the `ids`, `labels` and `distances` of the window's nearest rows, in order.

        With `memory`, the long-term memory is searched too. For a table of points, each of the
        three has a list for each point.
        """
        with self._journal.lock:
            core = self._core
            wanted = core.plain_neighbors if n_neighbors is None else n_neighbors
            options.require_whole("n_neighbors", wanted, 1)
            if not is_one_point(x):
                found = core.neighbors_of_rows(self._queries(x), int(wanted), memory)
                return Neighbors._of_table(found)
            if memory:
                return core.neighbors_of_rows(self._query(x)[None], int(wanted), memory)[0]
            return core.neighbors(self._query(x), int(wanted))

    def debug_one(self, x: Point) -> str:
        """Describe a prediction: the nearest rows that voted, and what made them near."""
        with self._journal.lock:
            return explained(self._core, self._query(x))

    # The map

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return `L(x - center)`, keyed 0, 1, ... Before any learning it is all zeros."""
        with self._journal.lock:
            mapped = self._core.project(self._query(x))
            if (shift := self._core.center_shift()) is not None:
                mapped += shift
            return dict(enumerate(mapped.tolist())) or dict.fromkeys(
                range(self._rank_for([x])), 0.0
            )

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        with self._journal.lock:
            core = self._core
            mapped = core.apply_map(space.centered(core.arrays, self._queries(X)).T).T
            if (shift := core.center_shift()) is not None:
                mapped += shift
            if not core.features.width:
                mapped = np.zeros((len(mapped), self._rank_for(X)))
            return frames.table_like(X, mapped, range(mapped.shape[1]))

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
            if w:
                self._admit(plan, 1)
                self._journal.apply(Core.take_chunklet, rows, w, group, others)

    # Reading points

    @property
    def _multiclass(self) -> bool:
        return True

    def _admit(self, plan: intake.Plan, events: int) -> None:
        changed = None if plan.features is self._core.features else plan.features
        for remark in self._journal.apply(Core.admit, changed, plan.names, plan.categories, events):
            warnings.warn(remark, stacklevel=1)

    def _admit_points(self, points: Sequence[Point], weight: float) -> Floats:
        """Read one event's points, as its last check, and make room for their new features."""
        rows, plan = intake.read_event(self._core, points)
        if weight and plan is not None:
            self._admit(plan, 1)
        return rows

    def _read_batch(self, tables: list[Any], *, copy: bool) -> tuple[intake.Plan | None, list[Any]]:
        """Return a plan and each table's rows, or None and the tables if they must go in turn."""
        core = self._core
        tables = [intake.as_points(core.features, table) for table in tables]
        if not intake.is_uniform(core.features, tables):
            return None, [frames.to_dicts(t) if frames.is_frame(t) else t for t in tables]
        plan = intake.plan(core, tables, length_hint(tables[0], 1))
        if core.features.width and plan.features is not core.features:
            # Features join and leave between rows.
            return None, [frames.to_dicts(t) if frames.is_frame(t) else t for t in tables]
        return plan, [plan.features.rows(table, copy=copy) for table in tables]

    def _rank_for(self, table: Any) -> int:
        return self._core.rank_for(self._core.features_with(table).width)

    def _query(self, x: Point) -> Floats:
        if self._core.features.width:
            try:
                return self._core.features.row(x)
            except InputError:
                return self._core.features.row(intake.without_first_texts(self._core, [x])[0])
        return self._queries([x])[0]  # type: ignore[no-any-return]

    def _query_bytes(self, x: Point) -> bytes:
        return self._core.features.complete_bytes(x) or self._query(x).tobytes()

    def _queries(self, X: Any) -> Floats:
        if self._core.features.width:
            return self._core.features.rows(intake.without_first_texts(self._core, X))
        # A model with no features yet still checks what it is asked about.
        return np.empty((len(self._core.features_with(X).rows(X)), 0))
