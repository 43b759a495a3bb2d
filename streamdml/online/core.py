"""A learner's core: its map, its window, and how they start, grow, answer and are saved."""

import abc
import inspect
import secrets
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, NoReturn

import numpy as np

from streamdml.compiled import baseline, mapping
from streamdml.compiled import window as search
from streamdml.compiled.layout import Arrays, Column, Floats, Scalar, Vote, stored_rows
from streamdml.errors import InputError
from streamdml.features import Features
from streamdml.metric import Metric, features_of, require_metric
from streamdml.online import space
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.window import Neighbors, Window
from streamdml.storage import State, typed
from streamdml.utils.linalg import lengths
from streamdml.validation import options, size

_ROWS = int(Scalar.ROWS)
# The window is in single precision, and RCA's lags a little, so more rows are measured exactly.
_SPARE_NEIGHBORS = 8


class Core(abc.ABC):
    """A map over some features, a window of labelled rows under it, and a rule that moves it.

    It takes rows that have been checked, in the order of `features.columns`. A single row comes as
    the bytes of its doubles. Its options are its constructor's arguments, kept as attributes.
    """

    name: str  # of the learner, in its metric and in messages
    learns_from: ClassVar[str]
    takes_triplets: ClassVar[bool] = False
    takes_chunklets: ClassVar[bool] = False
    is_averaged: ClassVar[bool] = False  # whether it adopts a group's mean map
    learning_rate_scale = 1.0  # Steps that are averaged with others' are made longer.
    last_points: OpenChunklets | None = None  # of named chunklets, if it pairs new points with them

    def __init__(
        self,
        n_neighbors: int,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        seed: int | None,
    ) -> None:
        options.require_whole("n_neighbors", n_neighbors, 1)
        options.require_whole("window_size", window_size, 1)
        if n_components is not None:
            options.require_whole("n_components", n_components, 1)
        if seed is not None:
            options.require_whole("seed", seed, 0)
        require_metric(init)
        self.n_neighbors = int(n_neighbors)
        self.window_size = int(window_size)
        self.n_components = None if n_components is None else int(n_components)
        self.init = init
        self.seed = None if seed is None else int(seed)

        self.events = 0
        self._scaled: baseline.Scaled | None = None
        self.features = Features()
        self.window = Window(self.window_size)
        self.arrays = space.allocate()
        self.arrays.scalars[Scalar.SEED] = secrets.randbits(48) if seed is None else seed % 2**48
        if init is not None and init.components.size:
            self._start_from(init)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        arrays, features = self.arrays, self.features
        scales = np.where(space.varied(arrays), np.sqrt(arrays.columns[Column.MOVE_VARIANCE]), 0)
        if self.init is not None and self.init.feature_scales is not None and not self.events:
            scales = self.init.feature_scales
        return Metric(
            self.components[:, features.order],
            arrays.columns[Column.CENTER, features.order],
            features.names if features.named else None,
            feature_scales=scales[features.order],
            normalize=features.normalize,
            learner=self.name,
            events=self.events,
        )

    @property
    def components(self) -> Floats:
        """L as users get it, with its columns in the order of the rows."""
        return self.arrays.components

    def apply_map(self, offsets: Floats) -> Floats:
        """Multiply a vector, or columns, by L."""
        return self.arrays.components @ offsets

    @property
    def members(self) -> Mapping[str, "Core"]:
        """The cores that have a map of their own, by name."""
        return {"served": self}

    @property
    def baseline_arrays(self) -> Arrays:
        """The arrays whose statistics of the features cover all evidence."""
        return self.arrays

    # Evidence

    def learn_row(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        """Count a labelled row, put it in the window, and learn from it."""
        window, number = self.window, int(self.arrays.scalars.item(_ROWS))
        if number < window.size and number == len(self.arrays.raw):
            self.make_room(min(2 * number + 64, window.size))
        self.events += 1
        if self.learn_labeled(row, window.add(number, label, id), weight):
            self.refresh()

    @abc.abstractmethod
    def learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        """Store a row and learn from it. Tell whether a refresh is due."""

    def check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        """Refuse pairs of a kind that it cannot learn from."""
        self.refuse("pairs")

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        """Learn from (n, 2, d) `pairs` that `check_pairs` has let through."""
        self.refuse("pairs")

    def learn_triplet(self, points: Floats, weight: float) -> None:
        """Learn from an anchor, a near point and a far one."""
        self.refuse("triplets")

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Learn from rows of one `group`, which differs from the `others`."""
        self.refuse("chunklets")

    def refuse(self, kind: str) -> NoReturn:
        raise InputError(
            f"{self.name} cannot learn from {kind}, only from {self.learns_from}; "
            "OnlineITML takes every kind"
        )

    @abc.abstractmethod
    def refresh(self) -> None:
        """Do the work that is too slow for every update, and schedule the next time."""

    # Queries

    def predict(self, row: bytes) -> Any:
        labels = self.window.labels
        return labels[search.predict(self.arrays, row, self.n_neighbors)] if labels else None

    def predict_baseline(self, row: bytes) -> Any:
        """Predict by standardised Euclidean distance over the same window.

        Call it before `predict`, as it overwrites the cached distances that learning reuses.
        """
        arrays, scaled, labels = self.baseline_arrays, self._scaled, self.window.labels
        if not labels:
            return None
        shape = len(arrays.mapped), self.features.width
        if scaled is None or scaled.tiles.shape[:2] != shape:
            scaled = self._scaled = baseline.Scaled.blank(*shape)
        return labels[baseline.predict(arrays, scaled, row, self.n_neighbors)]

    def vote_shares(self, row: bytes) -> Floats:
        shares = np.zeros(len(self.window.labels))
        search.vote_shares(self.arrays, row, self.n_neighbors, shares)
        return shares

    def neighbors(self, row: Floats, wanted: int) -> Neighbors:
        arrays, window = self.arrays, self.window
        if not window.labels:
            return Neighbors([], [], [])
        slots = np.zeros(min(2 * wanted + _SPARE_NEIGHBORS, stored_rows(arrays)), np.int64)
        search.neighbors(arrays, row.tobytes(), slots)
        distances = self.distances(arrays.raw[slots], row)
        best = np.argsort(distances, kind="stable")[:wanted]
        return Neighbors(
            [window.ids[slot] for slot in slots[best]],
            [window.labels[int(code)] for code in arrays.votes[Vote.LABEL, slots[best]]],
            distances[best].tolist(),
        )

    def distances(self, rows: Floats, origin: Floats) -> Floats:
        """Return the distance from `origin` to each of `rows`, in double precision."""
        differences = space.centered(self.arrays, rows) - space.centered(self.arrays, origin)
        return lengths(self.apply_map(differences.T))

    def project(self, row: Floats) -> Floats:
        """Return `L(row - center)`."""
        mapped = np.empty(len(self.arrays.components))
        mapping.project(self.arrays, row, mapped)
        return mapped

    # Changes from outside

    def restart(self, components: Floats) -> None:
        """Carry on from another map of the same shape. The window stays."""
        space.replace_map(self.arrays, components)
        self.arrays.distance_stats[:] = 0
        space.remap(self.arrays)

    def replace_map(self, components: Floats) -> None:
        """Carry on from a map that is close to its own. The caller must remap the window."""
        space.replace_map(self.arrays, components)
        self.arrays.subspace_gradient[:] = 0  # It was taken with respect to the old L.

    def reset(self, metric: Metric) -> None:
        """Carry on from one of this learner's earlier metrics. Newer features start at 0."""
        features, (rank, width) = self.features, metric.components.shape
        names = tuple(metric.feature_names or range(width))
        if names != features.names[:width] or rank > len(self.arrays.components):
            raise InputError("its features or components are not this learner's")
        components = np.zeros_like(self.arrays.components)
        components[:rank, features.order[:width]] = metric.components
        self.restart(components)

    def discount(self, events: int) -> None:  # noqa: B027
        """Cap the weight of what was learned at this many events, so that it adapts sooner."""

    def rank_for(self, width: int) -> int:
        """Return the number of components that it has with this many features."""
        if self.n_components is not None:
            return min(self.n_components, width)
        if self.init is not None and len(self.init.components) < len(self.init.center):
            return len(self.init.components)
        return width

    # Growing

    def _start_from(self, init: Metric) -> None:
        components, names = init.components, init.feature_names
        width = components.shape[1]
        rank = self.rank_for(width)
        size.require_size(rank, width)
        if len(components) > rank:  # Keep the directions that count most.
            scales = 1.0 if init.feature_scales is None else init.feature_scales
            outputs = np.linalg.svd(components * scales, full_matrices=False).U
            components = outputs[:, :rank].T @ components
        self.features = Features(
            features_of(init).names,
            named=names is not None,
            normalize=init.normalize,
        )
        self.arrays = space.enlarged(self.arrays, rank, width, 0)
        self.arrays.components[: len(components)] = components
        self.arrays.columns[Column.CENTER] = init.center
        self.arrays.scalars[Scalar.TARGET_NORM] = 0

    def adopt_features(self, features: Features) -> None:
        """Make room for new features. Every check on the evidence must come before this."""
        if features is not self.features:
            self.widen(features.width)
            self.features = features

    def widen(self, width: int) -> None:
        self.arrays = space.widened(self.arrays, self.rank_for(width), width)

    def features_with(self, *tables: Any) -> Features:
        """Return the features that learning from `tables` would leave. This changes nothing."""
        features = self.features
        for table in tables:
            features = features.including(table)
        if features is not self.features:
            size.require_size(self.rank_for(features.width), features.width)
        return features

    def make_room(self, rows: int) -> None:
        """Let the window hold this many rows."""
        rank, width = self.arrays.components.shape
        self.arrays = space.enlarged(self.arrays, rank, width, rows)

    # State

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def settings(self) -> dict[str, Any]:
        """Return the options, as values that compare and, but for `init`, are JSON."""
        return self.options()

    def state(self) -> State:
        """Return all that it has learned. The arrays may be the live ones."""
        values = {
            "events": self.events,
            "features": self.features.to_json(),
            "window": self.window.to_json(),
        }
        return State(values, space.stored(self.arrays))

    def restore(self, state: State) -> None:
        """Restore a state, as a new core with the options of the one that saved it."""
        values, saved = state
        self.events = typed(values["events"], int)
        self.features = Features.from_json(values["features"])
        window = self.window = Window.from_json(values["window"], self.window_size)
        width, capacity = self.features.width, len(saved["raw"])
        arrays = self.arrays = space.restored(saved, self.rank_for(width), width)
        rows = arrays.scalars[Scalar.ROWS]
        codes = arrays.votes[Vote.LABEL, : stored_rows(arrays)]
        if not (
            0 <= min(rows, window.size) <= len(window.ids) <= capacity <= window.size
            and np.isin(codes, range(len(window.labels))).all()
        ):
            raise ValueError("the window's parts do not match")
