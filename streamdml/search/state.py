"""The state of a ranker: what it serves, how feedback moves that, and how it is saved."""

import copy
import functools
import logging
import secrets
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.features import Features
from streamdml.metric import Metric, features_of, require_metric
from streamdml.search.cross_fitting import CrossFit
from streamdml.search.examples import Example, in_folds
from streamdml.search.items import Items
from streamdml.search.join import Join
from streamdml.search.vectors import VectorTable, stacked
from streamdml.storage import Format, State, stored_key, typed
from streamdml.validation import options
from streamdml.validation.values import Floats

_log = logging.getLogger("streamdml")

_NEGATIVES, _AXES_SAMPLE = 128, 4096
_WIDEST_IDENTITY = 3072  # Its file can still be published.
FORMAT = Format(kind="ranker", version=1, title="saved ranker")

Method = TypeVar("Method", bound=Callable[..., Any])


def locked(method: Method) -> Method:
    """Make a method hold its object's `_lock`."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **options)

    return cast(Method, call)


class RankerState:
    def __init__(
        self,
        *,
        distance: str | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        guard: bool = True,
        batch_size: int = 100,
        learning_rate: float = 0.25,
        join_window: float = 1800.0,
        max_waiting: int = 10_000,
        seed: int | None = None,
    ) -> None:
        if distance not in (None, "euclidean", "cosine"):
            raise InputError(f"distance must be 'euclidean' or 'cosine', not {brief(distance)}")
        require_metric(init)
        if not isinstance(guard, bool):
            raise InputError(f"guard must be True or False, not {brief(guard)}")
        options.require_whole("n_components", 1 if n_components is None else n_components, 1)
        options.require_whole("seed", 0 if seed is None else seed, 0)
        options.require_whole("batch_size", batch_size, 1)
        options.require_whole("max_waiting", max_waiting, 1)
        options.require_between("learning_rate", learning_rate, 0, 10)
        options.require_between("join_window", join_window, 0, 1e9)
        self._cosine = distance == "cosine" if init is None else init.normalize
        if distance is not None and self._cosine != (distance == "cosine"):
            raise InputError(f"distance is {distance!r}, but init was made for the other")
        self.distance, self.init, self.guard = distance, init, guard
        self.n_components = None if n_components is None else int(n_components)
        self.seed = None if seed is None else int(seed)
        self.batch_size, self.max_waiting = int(batch_size), int(max_waiting)
        self.learning_rate, self.join_window = float(learning_rate), float(join_window)

        self._lock = threading.RLock()
        self._seed = secrets.randbits(48) if seed is None else int(seed)
        self._features, self._items = Features(), Items()
        self._join = Join(self.join_window, self.max_waiting)
        self._pending: list[Example] = []
        self._cross_fit: CrossFit | None = None
        self._served: Floats | None = None  # None is the identity, which may be too wide to hold.
        self._snapshot: Metric | None = None
        self._counts = dict.fromkeys(("learned", "served_at", "switches"), 0)
        if init is not None and init.components.size:
            self._features = Features(features_of(init).names, named=features_of(init).named)
            self._served = init.components

    @property
    @locked
    def metric(self) -> Metric:
        """The distance that is served. It is the same object until a new one has won."""
        if self._snapshot is None:
            features = self._features
            if self._served is None and features.width > _WIDEST_IDENTITY:
                features = Features()
            L = np.eye(features.width) if self._served is None else self._served
            self._snapshot = Metric(
                L[:, features.order] if self._served is not None else L,
                feature_names=features.names if features.named and features.width else None,
                normalize=self._cosine,
                learner=type(self).__name__,
                events=self._counts["served_at"],
            )
        return self._snapshot

    @property
    @locked
    def lead(self) -> float:
        """How far feedback favours the candidate over what is served, in standard errors."""
        return 0.0 if self._cross_fit is None else self._cross_fit.guard.lead

    @property
    @locked
    def counts(self) -> dict[str, int]:
        """What was learned and served so far, and what is held.

        The keys are `learned`, `switches`, `items`, `waiting_impressions`, `waiting_clicks` and
        `duplicates`.
        """
        return {
            "learned": self._counts["learned"],
            "switches": self._counts["switches"],
            "items": len(self._items),
            "waiting_impressions": self._join.waiting,
            "waiting_clicks": self._join.waiting_clicks,
            "duplicates": self._join.duplicates,
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._features.width} features, {self.counts})"

    # Learning

    def _adopt(self, features: Features) -> None:
        if features is not self._features:
            self._features, self._snapshot = features, None

    def _rank(self, width: int) -> int:
        return min(self.n_components or width, width if self._served is None else len(self._served))

    def _take(self, example: Example) -> None:
        if example.weight and (example.clicked or example.is_rating):
            self._pending.append(example)
            if len(self._pending) >= self.batch_size:
                self._step()

    def _step(self) -> None:
        """Learn from the pending examples, on a copy, so that an interrupt loses none of them."""
        examples, served = self._pending, None
        random = np.random.default_rng([self._seed, self._counts["learned"]])
        if len(self._items) < _NEGATIVES:
            for_later = (one.results[int(random.integers(len(one.results)))] for one in examples)
            self._items.note_shown(list(for_later))
        cross_fit = copy.deepcopy(self._cross_fit) or CrossFit(self._start(examples, random))
        batches = in_folds(examples, self._items.sample(random, _NEGATIVES), self._cosine)
        for batch in batches.values():
            cross_fit.guard.count(batch)
        if self.guard:
            cross_fit.test(batches, self._served)
            if cross_fit.has_won:
                lead = cross_fit.guard.lead
                _log.info("feedback favours a new metric, by %.1f standard errors", lead)
                served = cross_fit.promote()
        cross_fit.learn(batches, self.learning_rate)
        if not self.guard:
            served = cross_fit.promote()
        learned = self._counts["learned"] + len(examples)
        self._cross_fit, self._pending, self._counts["learned"] = cross_fit, [], learned
        if served is not None:
            self._serve(served)

    def _start(self, examples: list[Example], random: np.random.Generator) -> Floats:
        """Return what is served, or at low rank its principal axes."""
        width, served = self._features.width, self._served
        rank = self._rank(width)
        if rank == (width if served is None else len(served)):
            return np.eye(width) if served is None else served
        shown = [result for example in examples for result in example.results][:_AXES_SAMPLE]
        points = stacked([*self._items.sample(random, _AXES_SAMPLE), *shown], self._cosine)
        points = points if served is None else points @ served.T
        points -= np.median(points, axis=0)
        # The noise gives directions where the points have too few.
        axes = random.normal(size=(points.shape[1], rank))
        largest = np.abs(points).max() or 1.0
        for _ in range(8):
            moved = points.T @ (points @ axes / largest**2)
            axes = np.linalg.qr(moved + 1e-9 * axes).Q
        reduced: Floats = axes.T if served is None else axes.T @ served
        return reduced

    def _serve(self, components: Floats) -> None:
        self._served, self._snapshot = np.ascontiguousarray(components), None
        self._counts["served_at"] = self._counts["learned"]
        self._counts["switches"] += 1

    # Saving

    def _reset(self, metric: Metric) -> None:
        features = self._features
        names = tuple(metric.feature_names or range(len(metric.center)))
        if names != features.names or metric.normalize != self._cosine:
            raise InputError("its features are not this ranker's")
        self._serve(metric.components[:, np.argsort(features.order)])
        self._cross_fit, self._pending = None, []

    def _state(self) -> State:
        table = VectorTable()
        values = {
            "seed": self._seed,
            "counts": dict(self._counts),
            "features": self._features.to_json(),
            "items": self._items.to_json(table),
            "pending": [example.to_json(table) for example in self._pending],
        }
        state = State(values, {} if self._served is None else {"served": self._served})
        self._join.add_to(state, table)
        if self._cross_fit is not None:
            self._cross_fit.add_to(state)
        state.arrays["vectors"] = table.stacked(self._features.width)
        return state

    def _restore(self, state: State) -> None:
        values, saved = state
        table = VectorTable(saved["vectors"])
        self._seed = typed(values["seed"], int)
        self._counts = {name: typed(values["counts"][name], int) for name in self._counts}
        self._features = Features.from_json(values["features"])
        self._served = saved.get("served")
        matrices = (saved[name] for name in ("vectors", "served", "prior") if name in saved)
        if any(each.shape[1:] != (self._features.width,) for each in matrices):
            raise ValueError("its arrays do not fit its features")
        self._items.restore(values["items"], table)
        self._pending = [Example.from_json(example, table) for example in values["pending"]]
        self._join.restore(state, table)
        self._cross_fit = CrossFit.from_state(state) if stored_key("cross_fit") in values else None
