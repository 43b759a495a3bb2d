"""The state of an online learner: how it starts, grows, and is saved."""

import abc
import copy
import secrets
from typing import Any, Self

import numpy as np
from river import base

from streamdml.compiled.layout import Column, Floats, Scalar, Vote, stored_rows
from streamdml.errors import InputError
from streamdml.features import Features
from streamdml.metric import Metric
from streamdml.model import start
from streamdml.online import space
from streamdml.online.window import Window
from streamdml.storage import Format, Savable, State, typed
from streamdml.validation import options, size


class LearnerState(Savable, base.Estimator):
    """A map over some features, and a window of labelled rows under that map."""

    _format = Format(kind="learner", version=1, title="saved learner")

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
        start.require_metric(init)
        self.n_neighbors = int(n_neighbors)
        self.window_size = int(window_size)
        self.n_components = None if n_components is None else int(n_components)
        self.init = init
        self.seed = None if seed is None else int(seed)

        self._events = 0
        self._features = Features()
        self._window = Window(self.window_size)
        self._arrays = space.allocate()
        self._arrays.scalars[Scalar.SEED] = secrets.randbits(48) if seed is None else seed % 2**48
        if init is not None and init.components.size:
            self._start_from(init)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        arrays, features = self._arrays, self._features
        scales = np.where(space.varied(arrays), np.sqrt(arrays.columns[Column.MOVE_VARIANCE]), 0)
        if self.init is not None and self.init.feature_scales is not None and not self._events:
            scales = self.init.feature_scales
        return Metric(
            self._components[:, features.order],
            arrays.columns[Column.CENTER, features.order],
            features.names if features.named else None,
            feature_scales=scales[features.order],
            normalize=features.normalize,
            learner=type(self).__name__,
            events=self._events,
        )

    @property
    def _components(self) -> Floats:
        return self._arrays.components

    def _mapped(self, offsets: Floats) -> Floats:
        """Multiply a vector, or columns, by L."""
        return self._arrays.components @ offsets

    def __setstate__(self, state: Any) -> None:
        # joblib hands workers read-only arrays, and the compiled loops write without asking.
        super().__setstate__(copy.deepcopy(state))

    @abc.abstractmethod
    def _refresh(self) -> None:
        """Do the work that is too slow for every update, and schedule the next time."""

    def _restart(self, components: Floats) -> None:
        """Carry on from another map of the same shape. The window stays."""
        space.replace_map(self._arrays, components)
        self._arrays.distance_stats[:] = 0
        space.remap(self._arrays)

    def _replace_map(self, components: Floats) -> None:
        """Go on from a map that is close to its own. The window must follow."""
        space.replace_map(self._arrays, components)
        self._arrays.subspace_gradient[:] = 0  # It was a gradient by the old L.

    def _return_to(self, metric: Metric) -> None:
        """Carry on from one of this learner's earlier metrics. Newer features start at 0."""
        features, (rank, width) = self._features, metric.components.shape
        names = tuple(metric.feature_names or range(width))
        if names != features.names[:width] or rank > len(self._arrays.components):
            raise InputError("its features or components are not this learner's")
        components = np.zeros_like(self._arrays.components)
        components[:rank, features.order[:width]] = metric.components
        self._restart(components)

    def _forget(self, events: int) -> None:
        """Let what was learned weigh no more than so many events, and so give way sooner."""

    def _rank(self, width: int) -> int:
        if self.n_components is not None:
            return min(self.n_components, width)
        if self.init is not None and len(self.init.components) < len(self.init.center):
            return len(self.init.components)
        return width

    def _start_from(self, init: Metric) -> None:
        components, names = init.components, init.feature_names
        width = components.shape[1]
        rank = self._rank(width)
        size.require_size(rank, width)
        if len(components) > rank:  # Keep the directions that count most.
            scales = 1.0 if init.feature_scales is None else init.feature_scales
            outputs = np.linalg.svd(components * scales, full_matrices=False).U
            components = outputs[:, :rank].T @ components
        self._features = Features(
            init._features.names,
            named=names is not None,
            normalize=init.normalize,
        )
        self._arrays = space.enlarged(self._arrays, rank, width, 0)
        self._arrays.components[: len(components)] = components
        self._arrays.columns[Column.CENTER] = init.center
        self._arrays.scalars[Scalar.TARGET_NORM] = 0

    def _adopt(self, features: Features) -> None:
        """Make room for new features. Every check on the evidence must come before this."""
        if features is not self._features:
            self._widen(features.width)
            self._features = features

    def _widen(self, width: int) -> None:
        self._arrays = space.widened(self._arrays, self._rank(width), width)

    def _features_with(self, *tables: Any) -> Features:
        """Return the features that learning from `tables` would leave. This changes nothing."""
        features = self._features
        for table in tables:
            features = features.including(table)
        if features is not self._features:
            size.require_size(self._rank(features.width), features.width)
        return features

    def _settings(self) -> dict[str, Any]:
        """The options, as values that can be compared and, but for `init`, written as JSON."""
        return dict(self._get_params())

    def _state(self) -> State:
        values = {
            "learner": type(self).__name__,
            "events": self._events,
            "features": self._features.to_json(),
            "window": self._window.to_json(),
        }
        state = State(values, space.stored(self._arrays))
        start.add_options(state, self._settings())
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        values, saved = state
        learner = cls(**start.saved_options(state))
        learner._events = typed(values["events"], int)
        learner._features = Features.from_json(values["features"])
        window = learner._window = Window.from_json(values["window"], learner.window_size)
        width, capacity = learner._features.width, len(saved["raw"])
        arrays = learner._arrays = space.restored(saved, learner._rank(width), width)
        rows = arrays.scalars[Scalar.ROWS]
        codes = arrays.votes[Vote.LABEL, : stored_rows(arrays)]
        if not (
            0 <= min(rows, window.size) <= len(window.ids) <= capacity <= window.size
            and np.isin(codes, range(len(window.labels))).all()
        ):
            raise ValueError("the window's parts do not match")
        return learner
