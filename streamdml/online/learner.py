"""What every online learner does, whatever its rows and its targets."""

import inspect
import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import compress
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, cast

import numpy as np

from streamdml.base.features import Features, Point
from streamdml.base.metric import Metric
from streamdml.base.model import saving
from streamdml.base.model.events import Event, Forget, Labeled, Tombstone, Unlabeled, kind_of
from streamdml.base.model.outputs import Output, Scored
from streamdml.base.model.protocol import Merger, Model
from streamdml.base.storage import State, compacted, expanded, id_digest
from streamdml.base.storage.disk import FilePath
from streamdml.base.storage.saved import state_of
from streamdml.base.validation import evidence, frames
from streamdml.base.validation.options import require_whole
from streamdml.compiled.layout import Floats, Row
from streamdml.errors import InputError, brief
from streamdml.online.core import Core
from streamdml.online.delayed import DelayedLabels
from streamdml.online.estimator import JournaledEstimator
from streamdml.online.explanation import described, explained
from streamdml.online.forgetting import Stamp
from streamdml.online.format import FORMAT
from streamdml.online.group.merger import AveragingMerger
from streamdml.online.guard import drift
from streamdml.online.schema.base import Batch, Plan
from streamdml.online.schema.dense import DenseSchema
from streamdml.online.schema.witnesses import LASTING
from streamdml.online.solves import schedule
from streamdml.online.transformer import MetricTransformer


class Neighbors(NamedTuple):
    """Rows that a learner holds, nearest first."""

    ids: list[Hashable]
    labels: list[Hashable]
    distances: list[float]


class Learner(JournaledEstimator[Core], Model):
    """An estimator that keeps labelled rows, and learns the distance that it searches them by.

    Evidence with a weight `w` of 0 is checked, and then left out.
    """

    n_neighbors: int | str
    window_size: int
    memory_size: int | None
    n_components: int | None
    init: Metric | None
    seed: int | None

    _learns_from: ClassVar[str]  # for messages
    _format = FORMAT

    # Labelled rows

    def learn_one(self, x: Point, y: Any, w: float = 1.0, id: Hashable | None = None) -> None:
        """Learn from a labelled point, and keep it in the window.

        `w` scales both the step and the row's vote. `kneighbors` names the row by `id`, which by
        default is the number of labelled rows before it. A row that is held, with the same id and
        the same point, just takes the new label.
        """
        if type(w) is not float or w != 1.0:
            w = evidence.checked_weight(w)
        if id is not None:
            id = evidence.checked_id(id)
        journal = self._journal
        try:  # A `with` statement here and in `predict_one` would add 7% to the cost of a row.
            journal.lock.acquire()
            core = journal.intact or journal.core
            if type(y) not in (head := core.head).plain_types:
                y = head.checked(y)
            if y not in head.codes:
                head.require_room([y])
            if core.words is not None or not (row := core.schema.complete(x)):
                row = self._admit_row(x, w, id)
            if w:
                given = core.waiting.take(row) if head.learns_late else None
                journal.apply(Core.learn_row, row, y, w, id, given)
        finally:
            try:  # noqa: SIM105
                journal.lock.release()
            except RuntimeError:  # Ctrl-C came while it waited for the lock.
                pass

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, ids: Any = None) -> None:
        """Learn from each row of a table in turn. One bad row refuses them all."""
        with self._journal.lock:
            core = self._core
            (points,), plan, is_read = self._read_batch([X])
            labels, weights, names = evidence.for_rows(len(points), y, w, ids, core.head.checked)
            core.head.require_room(labels)
            if not is_read:
                core.schema.check_in_turn([core.without_words(points)], weights, core.events)
            elif any(weights):
                first = core.index.next_digest(next(compress(names, weights)))
                self._admit(plan, sum(map(bool, weights)), first)
            for x, label, weight, id in zip(points, labels, weights, names, strict=True):
                if weight:
                    if is_read:
                        row = core.schema.single(x)
                    elif core.words is not None or not (row := core.schema.complete(x)):
                        row = self._admit_row(x, weight, id)
                    given = core.waiting.take(row) if core.head.learns_late else None
                    self._journal.apply(Core.learn_row, row, label, weight, id, given)

    def predict_one(self, x: Point, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        journal = self._journal
        try:
            journal.lock.acquire()
            core = journal.intact or journal.core
            if core.words is not None or not (row := core.schema.complete(x)):
                return core.head.predict(*core.ask_point(x))
            if (head := core.head).learns_late:
                point, late, ordered = core.ask(row)
                return head.predict(point, late, ordered)
            return head.predict(core.index.locate(row), False, False)
        finally:
            try:  # noqa: SIM105
                journal.lock.release()
            except RuntimeError:
                pass

    def predict_many(self, X: Any) -> Any:
        """Return a prediction for each row: a series for a frame, and else an array."""
        with self._journal.lock:
            asked = self._core.ask_table(self._core.queries(X))
            return frames.column_like(X, self._core.head.predict_rows(*asked))

    def score_one(self, x: Point) -> float:
        """Return a point's novelty: the share of recent rows that lay nearer to their neighbours.

        It is from 0 to 1, and over 0.95 for about one ordinary row in twenty.
        """
        with self._journal.lock:
            return self._core.novelty(self._core.query(x))

    def kneighbors(
        self, x: Any, n_neighbors: int | None = None, *, memory: bool = True
    ) -> Neighbors:
        """Return the `ids`, `labels` and `distances` of the nearest rows, in order.

        Without `memory`, only the window is searched. For a table of points, which a sparse
        matrix always is, each of the three has a list for each point.
        """
        with self._journal.lock:
            core, index = self._core, self._core.index
            wanted = core.head.n_neighbors if n_neighbors is None else n_neighbors
            require_whole("n_neighbors", wanted, 1)
            rows = core.queries([x] if (is_point := core.schema.is_point(x)) else x)
            found: Any = [], [], []
            for slots, distances in core.distance.nearest(rows, int(wanted), bool(memory)):
                found[0].append([index.ids[slot] for slot in slots.tolist()])
                found[1].append(core.head.decoded(index.rows[Row.TARGET, slots]))
                found[2].append(distances.tolist())
            return Neighbors(*(each[0] if is_point else each for each in found))

    def debug_one(self, x: Point) -> str:
        """Describe a prediction: the nearest rows that voted, and what made them near."""
        with self._journal.lock:
            return explained(self._core, self._core.queries([x]))

    def forget(self, ids: Iterable[Hashable]) -> None:
        """Remove the labelled rows with these ids from all that the learner holds and saves.

        So go the names, categories and classes that only they had. Their effect on the rest of the
        metric stays. An id that no row has is passed over. Once a learner has been given a number
        as an id, a row that has none is forgotten only by the id that `kneighbors` returns for it.
        """
        if isinstance(ids, str | bytes) or not np.iterable(ids):
            raise InputError(f"ids must be a list, not {brief(ids)}")
        meant = [evidence.checked_key(id, "id") for id in ids]
        with self._journal.lock:
            self._journal.apply(Core.forget, self._core.index.digests_meant(meant))
            self._journal.drop_snapshot()

    def _admit(self, plan: Plan | None, events: int, witness: int = LASTING) -> None:
        for remark in (
            () if plan is None else self._journal.apply(Core.admit, plan, events, witness)
        ):
            warnings.warn(remark, stacklevel=1)

    def _admit_points(self, points: Any, weight: float, witness: int = LASTING) -> Any:
        """Read one event's points, as its last check, and make room for their new features."""
        core = self._core
        rows, plan = core.schema.read_event(core.without_words(points), core.events)
        self._admit(plan if weight else None, 1, witness)
        return rows if core.words is None else list(map(core.joined, rows, points))

    def _read_batch(self, tables: list[Any]) -> Batch:
        if (core := self._core).words is None:
            return core.schema.read_batch(tables, core.events)
        return Batch(list(map(cast(DenseSchema, core.schema).points, tables)), is_read=False)

    def _admit_row(self, x: Point, weight: float, id: Hashable | None) -> Any:
        core = self._core
        (row,) = self._admit_points([x], weight, core.index.next_digest(id))
        return core.schema.single(row) if core.words is None else row

    def _refuse(self, kind: str) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} cannot learn from {kind}, only from {self._learns_from}; "
            "OnlineITML takes every kind"
        )

    def __or__(self, other: Any) -> Any:
        """Before another step it maps the features, where River would pass them on as they came."""
        return MetricTransformer(self) | other

    # The map

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        with self._journal.lock:
            return self._core.distance.metric(type(self).__name__, self._core.events)

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Map a point as `metric` does, keyed 0, 1, ... Before any learning it is all zeros."""
        # River has no hook for `a | learner | b`, and would teach b on rows that are not mapped.
        caller = cast(Any, inspect.currentframe()).f_back
        if caller and caller.f_globals.get("__name__") == "river.compose.pipeline":
            raise InputError("in the middle of a pipeline, wrap a learner in MetricTransformer")
        with self._journal.lock:
            return dict(enumerate(self._core.distance.transform_one(x, self._core.events)))

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        with self._journal.lock:
            mapped = self._core.distance.transform_many(X, self._core.events)
            return frames.table_like(X, mapped, range(mapped.shape[1]))

    # Saving

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        with self._journal.lock:
            saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote, or a state folder. The learner carries on exactly."""
        return saving.load(cls, FORMAT, path)

    # The model

    @property
    def known_features(self) -> Features:
        return self._core.schema.features

    @property
    def text_columns(self) -> Sequence[str] | None:
        if (core := self._core).words is not None:
            return core.words.columns.texts
        return () if getattr(core.schema, "takes_words", False) else None

    def column_kinds(self) -> str:
        with self._journal.lock:
            return described(self._core)

    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        """It predicts each labelled event before it learns from it."""
        match event:
            case Labeled():
                with self._journal.lock:
                    scored, kept = self._core.scored(self._core.query(event.x), event.y)
                    self._learn_event(event, kept)
                requests = self._core.forget_requests
                if requests.stamps and requests.covers(event.id, position):
                    with self._journal.unlogged() as core:
                        core.forget({id_digest(event.id)})
                return [scored]
            case Forget(id=None) if event.user is not None:
                raise InputError("forgetting a user is for --learner hybrid: give a row's id")
            case Forget():
                id, stamp = evidence.checked_key(event.id, "id to forget"), Stamp.of(position)
                with self._journal.unlogged() as core:
                    # Each partition numbers its own rows, so in a group a request names a given id.
                    core.forget(
                        {id_digest(id)} if core.is_in_group else core.index.digests_meant([id])
                    )
                    core.forget_requests.add({} if stamp is None else {id_digest(id): stamp})
                return ()
            case Unlabeled():
                raise InputError(f"{type(self).__name__} cannot learn from unlabeled points")
            case Tombstone():
                raise InputError("a tombstone holds no event")
        if kind_of(event) in ("pair", "triplet", "chunklet"):
            self._refuse(f"{kind_of(event)}s")
        raise InputError(f"{kind_of(event)} events are for --learner feedback or hybrid")

    def _learn_event(self, event: Labeled, baseline: Any) -> None:
        self.learn_one(event.x, event.y, event.weight, event.id)
        if baseline is not None and event.weight:
            self._journal.apply(Core.learn_baseline, baseline, event.y)

    def apply_rows(self, rows: Floats, labels: Sequence[Hashable]) -> Sequence[Scored] | None:
        with self._journal.lock:
            if self._core.words is not None:
                return None
            try:
                self._core.head.require_room(labels)
            except InputError:
                return None
            scores, core = [], self._core
            for row, label in zip(map(bytes, rows), labels, strict=True):
                scored, kept = core.scored(row, label)
                given = core.waiting.take(row) if core.head.learns_late else None
                self._journal.apply(Core.learn_row, row, label, 1.0, None, given)
                if kept is not None:
                    self._journal.apply(Core.learn_baseline, kept, label)
                scores.append(scored)
            return scores

    def answer(self, x: Point, *, awaits_label: bool = False) -> dict[str, Any]:
        """Return a prediction, how sure it is, and the point's novelty, as the service does."""
        with self._journal.lock:
            return self._core.answer(self._core.query(x), awaits_label)

    def trivial_answer(self) -> Any:
        with self._journal.lock:
            return self._core.head.trivial_answer() if self._core.index.count else None

    def checked_target(self, y: Any) -> Any:
        return self._core.head.checked(y)

    def relabel(self, id: Hashable, y: Any, w: float) -> bool | None:
        with self._journal.lock:
            index, head = self._core.index, self._core.head
            if not (slots := index.slots_of(id)):
                return None
            order = index.oldest_first().tolist()  # An id may have been used again.
            slot = max(slots, key=lambda each: order.index(each) if each in order else -1)
            if head.decoded(index.rows[Row.TARGET, [slot]]) == [y]:
                return False
            head.require_room([y])
            self._journal.apply(Core.relabel, slot, y, w)
            return True

    def requests_to_forget(self) -> Collection[int]:
        return self._core.forget_requests.stamps.keys()

    def with_delay(self, rows: int) -> Model:
        return cast(Model, DelayedLabels(self, rows))

    def room(self) -> int | None:
        return None if self._core.solves is None else self._core.solves.room(self._core.events)

    def close(self) -> None:
        if self._core.solves is not None:
            self._core.solves.release()

    def merger(self) -> Merger:
        return super().merger() if self.traits.takes_sparse_rows else AveragingMerger(self._journal)

    def settings(self) -> dict[str, Any]:
        settings, core = self._given(), self._core
        if core.guard is not None and core.guard.monitor is not None:
            settings["drift_detector"] = drift.described(core.guard.monitor.detector)
        if core.solves is not None:
            settings["solver"] = schedule.described(core.solves.solver)
        return settings

    _saved_options = settings

    def saved_state(self) -> State:
        with self._journal.lock:  # A service's other threads predict meanwhile.
            return compacted(state_of(self._core))

    def restore_state(self, state: State) -> None:
        self._journal.load(expanded(state))

    def replace_with(self, other: Self) -> None:
        own, given = self.settings(), self._given()
        # Where the settings agree, the user's own objects stay, such as a solver.
        options = {
            n: given[n] if own[n] == value else value for n, value in other.settings().items()
        }
        self._configure(options, state_of(other._core))

    def roll_back_to(self, metric: Metric) -> None:
        with self._journal.unlogged() as core:
            core.roll_back_to(metric)


def core_of(learner: Learner) -> Core:
    return learner._core
