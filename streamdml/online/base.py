"""The public methods of every online learner: a River classifier's, and those for evidence."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamdml.compiled.layout import Floats
from streamdml.errors import InputError
from streamdml.features import Point, is_sequence
from streamdml.metric import Metric
from streamdml.model import saving
from streamdml.model.protocol import Model
from streamdml.online import space
from streamdml.online.calibration import probability_similar
from streamdml.online.core import Core
from streamdml.online.model import FORMAT, OnlineModel
from streamdml.online.window import Neighbors
from streamdml.storage.disk import FilePath
from streamdml.validation import evidence, frames, options

_PLAIN_LABELS = frozenset({str, int, bool})
_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache


class OnlineLearner(base.MiniBatchClassifier):
    """A k-nearest-neighbours classifier that learns the distance it searches by.

    A method that refuses its input raises `InputError` and leaves the model as it was.
    Evidence with a weight `w` of 0 is checked, and then left out.
    """

    n_neighbors: int
    window_size: int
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
        self._core = core

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute, and keep the core's options the same as the learner's."""
        super().__setattr__(name, value)
        if "_core" in vars(self):
            for option in self._core.options():
                setattr(self._core, option, getattr(self, option))

    def __streamdml_model__(self) -> Model:
        return self._model_class(self)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        return self._core.metric

    # Labels

    def learn_one(self, x: Point, y: Any, w: float = 1.0, id: Hashable | None = None) -> None:
        """Learn from a labelled point, and keep it in the window.

        `w` scales both the step and the row's vote. `kneighbors` names the row by `id`, which by
        default is the number of labelled rows before it.
        """
        core = self._core
        if type(y) not in _PLAIN_LABELS:
            y = evidence.checked_label(y)
        if type(w) is not float or w != 1.0:
            w = evidence.checked_weight(w)
        if id is not None:
            id = evidence.checked_id(id)
        if y not in core.window.codes:
            core.window.require_room([y])
        row = core.features.complete_bytes(x) or self._admit_points([x], w).tobytes()
        if w:
            core.learn_row(row, y, w, id)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0, ids: Any = None) -> None:
        """Learn from each row of a frame or a 2-D array in turn. One bad row refuses them all."""
        core = self._core
        features = core.features_with(X)
        rows = features.rows(X)
        count = len(rows)
        labels = evidence.each(y, count, evidence.checked_label, "y")
        weights = evidence.each_or_all(w, count, evidence.checked_weight, "w")
        names = evidence.each_or_all(ids, count, evidence.checked_id, "ids")
        core.window.require_room(labels)
        if features is not core.features and is_sequence(X):
            # Each dict's new features must join when its turn comes.
            for arguments in zip(X, labels, weights, names, strict=True):
                self.learn_one(*arguments)
        elif any(weights):
            core.adopt_features(features)
            for row, label, weight, id in zip(rows, labels, weights, names, strict=True):
                if weight:
                    core.learn_row(row.tobytes(), label, weight, id)

    def predict_one(self, x: Point, **kwargs: Any) -> Any:
        """Return the label that the nearest rows vote for, or None before any labelled row."""
        return self._core.predict(self._query_bytes(x))

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's share of the votes. A row's vote is its weight over its distance."""
        shares = self._core.vote_shares(self._query_bytes(x))
        return dict(zip(self._core.window.labels, shares.tolist(), strict=True))

    def predict_many(self, X: Any) -> Any:
        """Return a label for each row: a series for a frame, and else an array."""
        return frames.column_like(
            X, [self._core.predict(row.tobytes()) for row in self._queries(X)]
        )

    def predict_proba_many(self, X: Any) -> Any:
        """Return a column for each label, in the order in which they were first seen."""
        rows, labels = self._queries(X), self._core.window.labels
        shares = np.empty((len(rows), len(labels)))
        for row, line in zip(rows, shares, strict=True):
            line[:] = self._core.vote_shares(row.tobytes())
        return frames.table_like(X, shares, labels)

    def kneighbors(self, x: Point, n_neighbors: int | None = None) -> Neighbors:
        """Return the `ids`, `labels` and `distances` of the window's nearest rows, in order."""
        wanted = self.n_neighbors if n_neighbors is None else n_neighbors
        options.require_whole("n_neighbors", wanted, 1)
        return self._core.neighbors(self._query(x), int(wanted))

    # The map

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return `L(x - center)`, keyed 0, 1, ... Before any learning it is all zeros."""
        mapped = self._core.project(self._query(x))
        return dict(enumerate(mapped.tolist())) or dict.fromkeys(range(self._rank_for([x])), 0.0)

    def transform_many(self, X: Any) -> Any:
        """Map each row as `transform_one` does: to a frame for a frame, and else an array."""
        core = self._core
        mapped = core.apply_map(space.centered(core.arrays, self._queries(X)).T).T
        if not core.features.width:
            mapped = np.zeros((len(mapped), self._rank_for(X)))
        return frames.table_like(X, mapped, range(mapped.shape[1]))

    def predict_pair(self, a: Point, b: Point) -> float:
        """Return the probability that two points are similar, were half of all pairs so."""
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
        core = self._core
        verdict, is_distance = evidence.verdicts(similar, distance, None)
        core.check_pairs(verdict, is_distance)
        w = evidence.checked_weight(w)
        pair = self._admit_points([a, b], w)
        if w:
            core.learn_pairs(pair[None], verdict, is_distance, np.array([w]))
            core.events += 1

    def learn_pairs(
        self, A: Any, B: Any, similar: Any = None, *, distance: Any = None, w: Any = 1.0
    ) -> None:
        """Learn from each row of `A` with that row of `B`, exactly as `learn_pair` would."""
        core = self._core
        features = core.features_with(A, B)
        first, second = features.rows(A, copy=False), features.rows(B, copy=False)
        if len(first) != len(second):
            raise InputError(f"A has {len(first)} rows, but B has {len(second)}")
        verdicts, are_distances = evidence.verdicts(similar, distance, len(first))
        core.check_pairs(verdicts, are_distances)
        weights = np.array(evidence.each_or_all(w, len(first), evidence.checked_weight, "w"))
        used = weights > 0
        if features is not core.features and is_sequence(A) and is_sequence(B):
            # Each dict's new features must join when its turn comes.
            name = "distance" if are_distances else "similar"
            for a, b, verdict, weight in zip(A, B, verdicts, weights, strict=True):
                self.learn_pair(a, b, **{name: verdict}, w=weight)
        elif used.any():
            core.adopt_features(features)
            if not used.all():
                first, second, verdicts, weights = (
                    each[used] for each in (first, second, verdicts, weights)
                )
            most = _NUMBERS_AT_ONCE // (2 * features.width + 1) + 1
            for start in range(0, len(first), most):
                part = slice(start, start + most)
                pairs = np.stack([first[part], second[part]], axis=1)
                core.learn_pairs(pairs, verdicts[part], are_distances, weights[part])
                core.events += len(pairs)

    def learn_triplet(self, anchor: Point, near: Point, far: Point, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`. `OnlineRCA` refuses this."""
        core = self._core
        if not core.takes_triplets:
            core.refuse("triplets")
        w = evidence.checked_weight(w)
        points = self._admit_points([anchor, near, far], w)
        if w:
            core.learn_triplet(points, w)
            core.events += 1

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
        core = self._core
        if not core.takes_chunklets:
            core.refuse("chunklets")
        group, others = evidence.checked_groups(group, differs_from)
        w = evidence.checked_weight(w)
        features = core.features_with(points)
        rows = features.rows(points)
        if not len(rows):
            raise InputError("a chunklet needs at least one point")
        if w:
            core.adopt_features(features)
            core.events += 1
            core.learn_chunklet(rows, w, group, others)

    # Saving

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        return saving.load(cls, FORMAT, path)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_core"}
        return FORMAT.pickled(saving.whole_state(self._model_class(self)), attributes)

    def __setstate__(self, pickled: Any) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        self._constructor(**saving.saved_options(state))
        self._core.restore(state)
        vars(self).update(attributes)

    # Reading points

    @property
    def _multiclass(self) -> bool:
        return True

    def _admit_points(self, points: Sequence[Point], weight: float) -> Floats:
        """Read one event's points, as its last check, and make room for their new features."""
        core = self._core
        rows = [core.features.complete_row(point) for point in points]
        if any(row is None for row in rows):
            features = core.features_with(points)
            rows = [features.row(point) for point in points]
            if weight:
                core.adopt_features(features)
        return np.array(rows)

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
