"""The public methods of every learner for dense rows, be its targets classes or numbers."""

import warnings
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import length_hint
from typing import Any

import numpy as np

from streamdml.base.features import Point, is_one_point
from streamdml.base.validation import evidence, frames, options
from streamdml.compiled.layout import Floats
from streamdml.errors import InputError
from streamdml.online import intake, space
from streamdml.online.core import Core
from streamdml.online.explanation import explained
from streamdml.online.learner import JournaledLearner
from streamdml.online.model import OnlineModel
from streamdml.online.window import Neighbors
from streamdml.online.witnesses import LASTING


class DenseLearner(JournaledLearner[Core], model=OnlineModel):
    """A learner that keeps labelled rows, and learns the distance that it searches them by."""

    # Labels

    def learn_one(self, x: Point, y: Any, w: float = 1.0, id: Hashable | None = None) -> None:
        """Learn from a labelled point, and keep it in the window.

        `w` scales both the step and the row's vote. `kneighbors` names the row by `id`, which by
        default is the number of labelled rows before it.
        """
        if type(y) not in (task := self._core_class.task).plain_types:
            y = task.checked(y)
        if type(w) is not float or w != 1.0:
            w = evidence.checked_weight(w)
        if id is not None:
            id = evidence.checked_id(id)
        journal = self._journal
        try:  # A `with` statement here and in `predict_one` would add 7% to the cost of a row.
            journal.lock.acquire()
            core = journal.intact or journal.core
            if task.has_classes and y not in core.window.codes:
                core.require_room([y])
            row = core.features.complete_bytes(x) or self._admit_row(x, w, id)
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
            labels, weights, names = evidence.for_rows(len(rows), y, w, ids, core.task.checked)
            core.require_room(labels)
            if plan is None:
                intake.check_in_turn(core, [rows], weights)
                for x, label, weight, id in zip(rows, labels, weights, names, strict=True):
                    row = core.features.complete_bytes(x) or self._admit_row(x, weight, id)
                    if weight:
                        self._journal.learn_row(row, label, weight, id)
            elif any(weights):
                first_id = next(compress(names, weights))
                self._admit(plan, sum(map(bool, weights)), core.next_digest(first_id))
                for row, label, weight, id in zip(rows, labels, weights, names, strict=True):
                    if weight:
                        self._journal.learn_row(row.tobytes(), label, weight, id)

    def predict_one(self, x: Point, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        journal = self._journal
        try:
            journal.lock.acquire()
            core = journal.intact or journal.core
            row = core.features.complete_bytes(x) or self._query(x).tobytes()
            return core.task.predict(core, row)
        finally:
            try:  # noqa: SIM105
                journal.lock.release()
            except RuntimeError:
                pass

    def predict_many(self, X: Any) -> Any:
        """Return a prediction for each row: a series for a frame, and else an array."""
        with self._journal.lock:
            return frames.column_like(X, self._core.task.predict_rows(self._core, self._queries(X)))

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
            mapped = self._core.project(self._core.as_published(self._query(x)))
            if (shift := self._core.center_shift()) is not None:
                mapped += shift
            return dict(enumerate(mapped.tolist())) or dict.fromkeys(
                range(self._rank_for([x])), 0.0
            )

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        with self._journal.lock:
            core = self._core
            rows = core.as_published(self._queries(X))
            mapped = core.apply_map(space.centered(core.arrays, rows).T).T
            if (shift := core.center_shift()) is not None:
                mapped += shift
            if not core.features.width:
                mapped = np.zeros((len(mapped), self._rank_for(X)))
            return frames.table_like(X, mapped, range(mapped.shape[1]))

    # Reading points

    def _admit(self, plan: intake.Plan, events: int, witness: int = LASTING) -> None:
        changed = None if plan.features is self._core.features else plan.features
        details = plan.names, plan.categories, events, witness
        for remark in self._journal.apply(Core.admit, changed, *details):
            warnings.warn(remark, stacklevel=1)

    def _admit_points(
        self, points: Sequence[Point], weight: float, witness: int = LASTING
    ) -> Floats:
        """Read one event's points, as its last check, and make room for their new features."""
        rows, plan = intake.read_event(self._core, points)
        if weight and plan is not None:
            self._admit(plan, 1, witness)
        return rows

    def _admit_row(self, x: Point, weight: float, id: Hashable | None) -> bytes:
        return self._admit_points([x], weight, self._core.next_digest(id)).tobytes()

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
