"""The learned distance, and its file."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from streamdml.base import limits, sparse_rows
from streamdml.base.categories import Encoding, plain
from streamdml.base.features import Features, is_one_point
from streamdml.base.storage import Format, State, key_from_json, key_to_json, typed
from streamdml.base.storage.disk import FilePath, write_file
from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats, is_sparse
from streamdml.base.words import WordColumns
from streamdml.errors import InputError, brief

_FORMAT = Format(
    kind="mahalanobis",
    version=3,
    title="metric file",
    largest_header=limits.LARGEST_METRIC_HEADER,
    migrations={1: lambda state: State(state.values | {"sparse": False}, state.arrays)},
)
_ATTRIBUTES = {"_components", "_center", "_scales", "_known_features", "_learner", "_events"}
_ATTRIBUTES |= {"_sparse", "_words"}
_MEDIAN_ROWS = 256


class _Words(NamedTuple):
    """The part of a metric that maps words, to a length of `scale`."""

    columns: WordColumns
    metric: "Metric"
    scale: float


class Metric:
    """An immutable Mahalanobis distance: `distance(a, b) = ‖L(a - b)‖`.

    Points are dicts or vectors; tables are frames, 2-D arrays, sparse matrices or lists of points.
    Dicts and frames are matched by name, and other keys are passed over. A missing value is the
    centre's.

    Parameters
    ----------
    components
        `L`, of shape (k, d), on the raw features.
    center
        The point that `transform` maps to the origin. Zero by default.
    feature_names
        The names of the d columns, or None for plain vectors.
    feature_scales
        Each feature's typical spread. It changes no distance: it lets `streamdml inspect`
        compare features that have different units.
    categories
        For each raw column of categories, a list of them. Each has a feature called
        `column=category`, which is 1 or 0. A category that is not listed makes all of them 0.
    times
        The raw columns that hold times. Their features are called `column:days`, `column:weekday`,
        `column:day_sin`, `column:day_cos`, `column:year_sin` and `column:year_cos`.
    normalize
        Scale each point to unit length first, as cosine distance does.
    sparse
        An absent feature is 0, and each mapped point is scaled to unit length: `Lx / ‖Lx‖`.
    learner, events
        What learned this metric, and from how many pieces of evidence.

    Examples
    --------
    >>> metric = Metric([[3, 0], [0, 0.04]], feature_names=["rooms", "area"])
    >>> metric.distance({"rooms": 2, "area": 50}, {"rooms": 3, "area": 150})
    5.0
    >>> Metric.from_bytes(metric.to_bytes()) == metric
    True

    """

    __module__ = "streamdml"

    def __init__(
        self,
        components: ArrayLike,
        center: ArrayLike | None = None,
        feature_names: Iterable[Hashable] | None = None,
        *,
        feature_scales: ArrayLike | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
        times: Sequence[str] = (),
        normalize: bool = False,
        sparse: bool = False,
        learner: str | None = None,
        events: int = 0,
    ) -> None:
        self._components = _frozen(components, "components")
        if self._components.ndim != 2:
            raise InputError(f"components must have 2 dimensions, not {self._components.ndim}")
        width = self._components.shape[1]
        limits.require_within(width, limits.MOST_FEATURES, "features")
        self._center = _frozen(np.zeros(width) if center is None else center, "center", width)
        self._scales = (
            None if feature_scales is None else _frozen(feature_scales, "feature_scales", width)
        )
        names = range(width) if feature_names is None else feature_names
        self._known_features = Features(
            Encoding.from_json({} if categories is None else categories, times).marked(names),
            named=feature_names is not None,
            normalize=bool(normalize),
        )
        self._known_features.encoding.empty_is_zero = False
        if self._known_features.width != width:
            raise InputError(f"{self._known_features.width} feature names for {width} columns")
        if not isinstance(learner, str | None):
            raise InputError(f"learner must be a name, not {brief(learner)}")
        if sparse and self.times:
            raise InputError("a sparse metric has no times")
        if sparse and (normalize or self._center.any()):
            raise InputError("a sparse metric has its centre at 0, and takes no normalize")
        self._sparse = bool(sparse)
        self._learner = learner
        self._events = int(events)
        self._words: _Words | None = None

    @property
    def components(self) -> Floats:
        """`L`, of shape (k, d), on the raw features: any scaling is folded in."""
        return self._components

    @property
    def center(self) -> Floats:
        """The point that `transform` maps to the origin, of shape (d,)."""
        return self._center

    @property
    def dimensions(self) -> int:
        """The length of a mapped point: k, and more if it has `words`."""
        return len(self._components) + (0 if self.words is None else self.words.dimensions)

    @property
    def matrix(self) -> Floats:
        """`M = LᵀL`, of shape (d, d)."""
        return self._components.T @ self._components

    @property
    def feature_names(self) -> list[Hashable] | None:
        """The names of the d columns, or None for plain vectors."""
        return list(map(plain, self._known_features.names)) if self._known_features.named else None

    @property
    def categories(self) -> dict[str, list[str]]:
        """For each raw column of categories, those that have a feature. Empty if there is none."""
        return self._known_features.encoding.to_json()

    @property
    def times(self) -> list[str]:
        """The raw columns that hold times."""
        return list(self._known_features.encoding.times)

    @property
    def texts(self) -> list[str]:
        """The raw columns whose words it maps."""
        return [] if self._words is None else list(self._words.columns.texts)

    @property
    def words(self) -> "Metric | None":
        """The sparse metric of its words, if it has any. `transform` puts their map last."""
        return None if self._words is None else self._words.metric

    @property
    def feature_scales(self) -> Floats | None:
        """Each feature's typical spread, or None where that is not known."""
        return self._scales

    @property
    def normalize(self) -> bool:
        """Whether each point is scaled to unit length first, as for cosine distance."""
        return self._known_features.normalize

    @property
    def sparse(self) -> bool:
        """Whether an absent feature is 0, and mapped points are scaled to unit length."""
        return self._sparse

    @property
    def learner(self) -> str | None:
        """The name of the class that learned this metric, or None."""
        return self._learner

    @property
    def events(self) -> int:
        """The pieces of evidence that it was learned from."""
        return self._events

    def transform(self, X: Any) -> Floats:
        """Return `L(x - center)`: shape (k,) for a point, and (n, k) for a table."""
        if self._words is not None:
            return self._map_with_words(X, self._words)
        if self._sparse or is_sparse(X):
            return self._map_sparse(X)
        return (self._read(X) - self._center) @ self._components.T

    def squared_distance(self, a: Any, b: Any) -> Any:
        """Return `‖L(a - b)‖²`: a float for two points, and an array, row by row, for tables."""
        is_mapped = self._sparse or self._words is not None or is_sparse(a) or is_sparse(b)
        first, second = map(self.transform if is_mapped else self._read, (a, b))
        if first.ndim == second.ndim == 2 and len(first) != len(second):
            raise InputError(
                f"tables of {len(first)} and {len(second)} rows cannot be compared row by row: "
                "use pairwise"
            )
        # Subtracting first keeps a large offset, such as a timestamp's, from costing precision.
        differences = first - second if is_mapped else (first - second) @ self._components.T
        squared = np.square(differences).sum(axis=-1)
        return squared if squared.ndim else float(squared)

    def distance(self, a: Any, b: Any) -> Any:
        """Return `‖L(a - b)‖`: a float for two points, and an array, row by row, for tables."""
        return self.squared_distance(a, b) ** 0.5

    def pairwise(self, A: Any, B: Any = None) -> Floats:
        """Return the distances from each row of `A` to each row of `B` (by default, of `A`)."""
        from scipy.spatial.distance import cdist

        given = [A] if B is None else [A, B]
        if self._sparse or self._words is not None or any(map(is_sparse, given)):
            mapped = [np.atleast_2d(self.transform(each)) for each in given]
        else:
            tables = [np.atleast_2d(self._read(each)) for each in given]
            # The metric's own centre may be far from these rows, which would cost precision.
            origin = central_point(*tables)
            mapped = [(rows - origin) @ self._components.T for rows in tables]
        distances: Floats = cdist(mapped[0], mapped[-1])
        return distances

    def to_bytes(self) -> bytes:
        """Return the bytes of the metric file, as `save` writes and a consumer publishes them."""
        return _FORMAT.pack(self._saved_state())

    def save(self, path: FilePath) -> None:
        """Write the metric file. One that is there already is replaced whole or not at all."""
        write_file(path, self.to_bytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` returned. Damaged or foreign bytes raise `FormatError`."""
        with _FORMAT.unpack(data) as state:
            return cls(**_arguments(state))._with_saved_words(state)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a metric file. One that is damaged, or of another kind, raises `FormatError`."""
        with _FORMAT.unpack(_FORMAT.read(path), str(path)) as state:
            return cls(**_arguments(state))._with_saved_words(state)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Metric):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        rank, width = self.dimensions, len(self._center)
        width += 0 if self.words is None else len(self.words.center)
        origin = f", {self._learner}, {self._events:,} events" if self._learner else ""
        return f"Metric({width} features -> {rank} dimensions{origin})"

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name not in _ATTRIBUTES}
        return _FORMAT.pickled(self._saved_state(), others)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if "_components" in pickled:
            pickled = _from_first_release(pickled)
        state, attributes = _FORMAT.unpickled(pickled)
        Metric.__init__(self, **_arguments(state))
        self._with_saved_words(state)
        vars(self).update(attributes)

    def _with_saved_words(self, state: State) -> Self:
        if (saved := state.values.get("words")) is not None:
            columns = typed((saved["texts"], saved["rest"]), WordColumns)
            metric = Metric(
                state.arrays["words"], None, map(key_from_json, saved["names"]), sparse=True
            )
            with_words(self, columns, metric, typed(saved["scale"], float))
        return self

    def _map_with_words(self, X: Any, words: _Words) -> Floats:
        is_point, features = is_one_point(X), self._known_features
        points = [X] if is_point else frames.to_dicts(X) if frames.is_frame(X) else list(X)
        parts = [words.columns.split(point, features) for point in points]
        dense = (self._read([others for others, _ in parts]) - self._center) @ self._components.T
        mapped = np.hstack([dense, words.scale * words.metric.transform([row for _, row in parts])])
        return mapped[0] if is_point else mapped

    def _map_sparse(self, X: Any) -> Floats:
        """Map rows by their non-zeros alone."""
        if self.normalize:
            raise InputError("a metric that normalizes takes dense rows, as from .toarray()")
        is_point = sparse_rows.is_point(X)
        rows = sparse_rows.known_entries(self._known_features, [X] if is_point else X, self._sparse)
        mapped = np.zeros((len(rows), len(self._components)))
        for out, (places, values) in zip(mapped, rows, strict=True):
            is_missing = np.isnan(values)
            out[:] = self._components[:, places] @ np.where(
                is_missing, self._center[places], values
            )
        if self._sparse:
            lengths = np.hypot.reduce(mapped, axis=1, keepdims=True, initial=0)
            mapped /= np.where(lengths > 0, lengths, 1)
        else:
            mapped -= self._components @ self._center
        return mapped[0] if is_point else mapped

    def _read(self, points: Any) -> Floats:
        features = self._known_features
        if features.named and frames.is_frame(points):
            names = frames.column_names(points)
            if set(names).isdisjoint([*features.names, *features.encoding.raw]):
                raise InputError(
                    f"none of the columns {brief(names)} is a feature of this metric, "
                    f"which has {brief(features.names)}"
                )
        rows = features.row(points) if is_one_point(points) else features.rows(points)
        return np.where(np.isnan(rows), self._center, rows)

    def _identity(self) -> tuple[Hashable, ...]:
        arrays = (self._components, self._center, self._scales)
        return (
            *(None if array is None else array.tobytes() for array in arrays),
            (self._known_features.names, self._known_features.named, self.normalize, self._sparse),
            frozenset((column, *known) for column, known in self.categories.items()),
            (frozenset(self.times), self._words),
            (self._learner, self._events),
        )

    def _saved_state(self) -> State:
        names = self.feature_names
        values = self._known_features.categories_entry() | {
            "events": self._events,
            "feature_names": None if names is None else [key_to_json(name) for name in names],
            "feature_scales": None if self._scales is None else self._scales.tolist(),
            "learner": self._learner,
            "normalize": self.normalize,
            "sparse": self._sparse,
        }
        state = State(values, {"components": self._components, "center": self._center})
        if self._words is not None:
            (texts, rest), metric, scale = self._words
            names = list(map(key_to_json, metric.feature_names or ()))
            values["words"] = {"texts": list(texts), "rest": rest, "names": names, "scale": scale}
            state.arrays["words"] = metric.components
        return state


def with_words(metric: Metric, columns: WordColumns, words: Metric, scale: float) -> Metric:
    """Give a metric that nobody has seen yet a sparse one for its words."""
    metric._words = _Words(columns, words, scale)
    return metric


def words_of(metric: Metric) -> _Words | None:
    return metric._words


def require_metric(init: Any, *, sparse: bool = False, words: bool = False) -> None:
    """Refuse a learner's option `init`, unless it is None or a `Metric` of the learner's kind."""
    if not (init is None or isinstance(init, Metric)):
        raise InputError(f"init must be a Metric, as from Metric.load, not {brief(init)}")
    if init is not None and init.sparse != sparse:
        raise InputError("SparseMetric starts only from a sparse metric, and nothing else does")
    if init is not None and init.words is not None and not words:
        raise InputError("only AutoMetric and MetricRegressor start from a metric that has words")


def fingerprint(metric: Metric) -> str:
    """Return a short digest of a dense metric. Groups have stored it, so it can never change."""
    values, arrays = metric._saved_state()
    del values["sparse"]
    return hashlib.sha256(_FORMAT._replace(version=1).pack(State(values, arrays))).hexdigest()[:16]


def features_of(metric: Metric) -> Features:
    """Return the features that `metric` reads points with, categories included."""
    return metric._known_features


def central_point(*tables: Floats) -> Floats:
    """Return a point amid the rows, to subtract so that a large offset costs no precision.

    It is each column's lower median, in a sample. Unlike a mean, an outlier does not move it, and
    it is one of the column's own values, so whole numbers stay whole and ties stay ties.
    """
    step = sum(map(len, tables)) // _MEDIAN_ROWS + 1
    sample = np.sort(np.vstack([rows[::step] for rows in tables]), axis=0)
    return sample[(len(sample) - 1) // 2].copy() if len(sample) else np.zeros(sample.shape[1])


def _arguments(state: State) -> dict[str, Any]:
    """Return the arguments of the `Metric` that `state` holds."""
    values, names = state.values, state.values["feature_names"]
    options = "feature_scales", "normalize", "sparse", "learner", "events"
    return {
        "components": state.arrays["components"],
        "center": state.arrays["center"],
        "feature_names": None if names is None else map(key_from_json, names),
        "categories": values.get("categories"),
        "times": values.get("times", ()),
    } | {name: values[name] for name in options}


def _from_first_release(attributes: dict[str, Any]) -> dict[str, Any]:
    """Migrate a pickle of the first release, which held a metric's attributes as they were."""
    others = dict(attributes)
    features = others.pop("_features")
    metric = Metric(
        others.pop("_components"),
        others.pop("_center"),
        features.names if features.named else None,
        feature_scales=others.pop("_scales"),
        normalize=features.normalize,
        learner=others.pop("_learner"),
        events=others.pop("_events"),
    )
    return _FORMAT.pickled(metric._saved_state(), others)


def _frozen(values: ArrayLike, name: str, length: int | None = None) -> Floats:
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    if length is not None and array.shape != (length,):
        raise InputError(f"{name} has shape {array.shape}, but there are {length} features")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    array.flags.writeable = False
    return array
