"""The public methods of every online learner: a River classifier's, and those for evidence."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from operator import length_hint
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamdml.compiled.layout import Floats
from streamdml.errors import InputError, brief
from streamdml.features import Point, is_one_point
from streamdml.metric import Metric
from streamdml.model import saving
from streamdml.model.protocol import Model
from streamdml.online import intake, space
from streamdml.online.calibration import probability_similar
from streamdml.online.core import Core, checked_option
from streamdml.online.explanation import explained
from streamdml.online.journal import Journal
from streamdml.online.model import FORMAT, OnlineModel
from streamdml.online.window import Neighbors
from streamdml.storage import id_digest
from streamdml.storage.disk import FilePath
from streamdml.validation import evidence, frames, options

_PLAIN_LABELS = frozenset({str, int, bool})
_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache


class OnlineLearner(base.MiniBatchClassifier):
    """A k-nearest-neighbours classifier that learns the distance it searches by.

    A method that refuses its input raises `InputError` and leaves the model as it was.
    Evidence with a weight `w` of 0 is checked, and then left out. Threads may share a learner: each
    call holds its lock. An event that an interrupt cuts short is not learned at all.
    """

    n_neighbors: int | str
    window_size: int
    memory_size: int | None
    n_components: int | None
    init: Metric | None
    seed: int | None

    # This class checks its input, and leaves all else to a core and a model of these classes.
    _core_class: ClassVar[type[Core]]
    _model_class: ClassVar[type[OnlineModel]] = OnlineModel
    _constructor: ClassVar[Callable[..., None]]  # A user's subclass may take other arguments.

    def __init_subclass__(
        cls, core: type[Core] | None = None, model: type[OnlineModel] | None = None, **kwargs: Any
    ) -> None:
        super().__init_subclass__(**kwargs)
        if core is not None:
            cls._core_class, cls._constructor = core, cls.__init__
        if model is not None:
            cls._model_class = model

    def __init__(self, **options: Any) -> None:
        core = self._core_class(**options)
        core.name = type(self).__name__
        vars(self).update(core.options())
        self._journal = Journal(core)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute, and keep the core's options the same as the learner's."""
        if "_journal" in vars(self) and name in self._core.options():
            value = checked_option(name, value)
            with self._journal.unlogged() as core:
                core.set_option(name, value)
        elif name == "_journal":  # River's `clone` gives it a copy of another learner's.
            for option in value.core.options():
                value.core.set_option(option, getattr(self, option))
        super().__setattr__(name, value)

    @property
    def _core(self) -> Core:
        return self._journal.core

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"n_neighbors", "learning_rate"} & self._core.options().keys()

    @property
    def _raw_memory_usage(self) -> int:
        with self._journal.lock:
            self._journal.take_snapshot()  # Or the figure would rise and fall with the log.
            return super()._raw_memory_usage

    def __streamdml_model__(self) -> Model:
        return self._model_class(self)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        with self._journal.lock:
            return self._core.metric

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
            count = len(rows)
            labels = evidence.each(y, count, evidence.checked_label, "y")
            weights = evidence.each_or_all(w, count, evidence.checked_weight, "w")
            names = evidence.each_or_all(ids, count, evidence.checked_id, "ids")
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

    def forget(self, ids: Iterable[Hashable]) -> None:
        """Remove the labelled rows with these ids from all that the learner holds and saves.

        Their effect on the metric stays. An id that no row has is passed over.
        """
        if isinstance(ids, str | bytes) or not np.iterable(ids):
            raise InputError(f"ids must be a list, not {brief(ids)}")
        digests = {id_digest(evidence.checked_key(id, "id")) for id in ids}
        with self._journal.lock:
            self._journal.apply(type(self._core).forget, digests)
            self._journal.drop_snapshot()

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
                fields: list[Any] = [[each[field] for each in found] for field in range(3)]
                return Neighbors(*fields)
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
            return dict(enumerate(mapped.tolist())) or dict.fromkeys(
                range(self._rank_for([x])), 0.0
            )

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        with self._journal.lock:
            core = self._core
            mapped = core.apply_map(space.centered(core.arrays, self._queries(X)).T).T
            if not core.features.width:
                mapped = np.zeros((len(mapped), self._rank_for(X)))
            return frames.table_like(X, mapped, range(mapped.shape[1]))

    def predict_pair(self, a: Point, b: Point) -> float:
        """Return the probability that two points are similar, were half of all pairs so."""
        with self._journal.lock:
            first, second = self._query(a), self._query(b)
            distance = min(float(self._core.distances(first[None], second)[0]), 1e150)
            return probability_similar(self._core.arrays.distance_stats, distance**2)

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
            if len(first) != len(second):
                raise InputError(f"A has {len(first)} rows, but B has {len(second)}")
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
            plan = intake.plan(self._core, [points], 1)
            rows = plan.features.rows(points)
            if not len(rows):
                raise InputError("a chunklet needs at least one point")
            if w:
                self._admit(plan, 1)
                self._journal.apply(Core.take_chunklet, rows, w, group, others)

    # Saving

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        with self._journal.lock:
            saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        return saving.load(cls, FORMAT, path)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_journal"}
        with self._journal.lock:
            return FORMAT.pickled(saving.whole_state(self._model_class(self)).copy(), attributes)

    def __setstate__(self, pickled: Any) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        self._constructor(**saving.saved_options(state))
        self._core.restore(state)
        vars(self).update(attributes)

    # Reading points

    @property
    def _multiclass(self) -> bool:
        return True

    def _admit(self, plan: intake.Plan, events: int) -> None:
        changed = None if plan.features is self._core.features else plan.features
        self._journal.apply(Core.admit, changed, plan.names, events)

    def _admit_points(self, points: Sequence[Point], weight: float) -> Floats:
        """Read one event's points, as its last check, and make room for their new features."""
        rows, plan = intake.read_event(self._core, points)
        if weight and plan is not None:
            self._admit(plan, 1)
        return rows

    def _read_batch(self, tables: list[Any], *, copy: bool) -> tuple[intake.Plan | None, list[Any]]:
        """Return a plan and each table's rows, or None and the tables if they must go in turn."""
        core = self._core
        if not intake.is_uniform(core.features, tables):
            return None, tables
        plan = intake.plan(core, tables, length_hint(tables[0], 1))
        if core.features.width and plan.features is not core.features:
            # Features join and leave between rows.
            return None, [frames.to_dicts(t) if frames.is_frame(t) else t for t in tables]
        return plan, [plan.features.rows(table, copy=copy) for table in tables]

    def _rank_for(self, table: Any) -> int:
        return self._core.rank_for(self._core.features_with(table).width)

    def _query(self, x: Point) -> Floats:
        if self._core.features.width:
            return self._core.features.row(x)
        return self._queries([x])[0]  # type: ignore[no-any-return]

    def _query_bytes(self, x: Point) -> bytes:
        return self._core.features.complete_bytes(x) or self._query(x).tobytes()

    def _queries(self, X: Any) -> Floats:
        if self._core.features.width:
            return self._core.features.rows(X)
        # A model with no features yet still checks what it is asked about.
        return np.empty((len(self._core.features_with(X).rows(X)), 0))


def core_of(learner: OnlineLearner) -> Core:
    return learner._core


def lock_of(learner: OnlineLearner) -> AbstractContextManager[Any]:
    return learner._journal.lock
