"""The state of a ranker: what it serves, how feedback moves that, and how it is saved."""

import copy
import functools
import logging
import secrets
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from streamdml.base.features import Features
from streamdml.base.metric import Metric, features_of, require_metric
from streamdml.base.storage import State, stored_key, typed
from streamdml.base.validation import options
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.search.cross_fitting import CrossFit
from streamdml.search.distances import Distances
from streamdml.search.examples import Batch, Example, in_folds, teaches_distance
from streamdml.search.items import Items
from streamdml.search.join import Join
from streamdml.search.start import starting_map
from streamdml.search.vectors import Vector, VectorTable, stacked

_log = logging.getLogger("streamdml")

_NEGATIVES, _AXES_SAMPLE = 128, 4096
_WIDEST_IDENTITY = 3072  # Its file can still be published.

Method = TypeVar("Method", bound=Callable[..., Any])


def locked(method: Method) -> Method:
    """Make a method hold its object's `_lock`."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **options)

    return cast(Method, call)


class RankerState:
    """A ranker's options, its items, the feedback that waits, and the metric that it learns."""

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
        max_waiting: int = 100_000,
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
        self._join = Join(self.join_window, self.max_waiting, self.batch_size)
        self._pending: list[Example] = []
        self._cross_fit: CrossFit | None = None
        self._served: Floats | None = None  # None is the identity, which may be too wide to hold.
        self._snapshot: Metric | None = None
        self._cached_distances: Distances | None = None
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

    @property
    def _distances(self) -> Distances:
        if self._cached_distances is None or self._cached_distances.L is not self._served:
            self._cached_distances = Distances(self._served, self._cosine)
        return self._cached_distances

    def _prepared(self, example: Example) -> Example:
        """Return a new impression, with all that must be noted before its clicks are known."""
        return example._replace(user=None, scores=None)

    def _note_clicks(self, example: Example, positions: list[int]) -> None:
        """Act on clicks at once, while their impression may still wait for more."""

    def _take(self, example: Example, is_late: bool = False) -> None:
        """Learn an example. One that `is_late` was learned before, and has only its new clicks."""
        if example.weight and teaches_distance(example):
            self._queue(example)

    def _queue(self, example: Example) -> None:
        self._pending.append(example)
        if len(self._pending) >= self.batch_size:
            self._step()

    def _step(self) -> None:
        """Learn from the pending examples, on a copy, so that an interrupt loses none of them."""
        examples, served = self._pending, None
        cross_fit, batches = self._folded(examples)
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

    def _folded(self, examples: list[Example]) -> tuple[CrossFit, dict[int, Batch]]:
        """Return a copy of the cross-fit that has counted these examples, and them by fold."""
        random = np.random.default_rng([self._seed, self._counts["learned"]])
        shown = [[each for each in one.results if each is not None] for one in examples]
        if len(self._items) < _NEGATIVES:
            self._items.note_shown([each[int(random.integers(len(each)))] for each in shown])
        cross_fit = copy.copy(self._cross_fit) or CrossFit(self._start(shown))
        queries = stacked([cast(Vector, one.query) for one in examples], self._cosine)
        buckets = cross_fit.clusters.assign(queries, [one.query_key for one in examples])
        negatives, discounts = (
            self._items.sample(random, _NEGATIVES),
            cross_fit.clusters.discounts(buckets),
        )
        batches = in_folds(examples, buckets, discounts, negatives, self._cosine)
        for batch in batches.values():
            cross_fit.guard.count(batch)
        return cross_fit, batches

    def _start(self, shown: list[list[Vector]]) -> Floats:
        random, width = np.random.default_rng(self._seed), self._features.width
        results = [result for each in shown for result in each][:_AXES_SAMPLE]
        points = stacked([*self._items.sample(random, _AXES_SAMPLE), *results], self._cosine)
        return starting_map(points, self._served, self._rank(width), random)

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
        self._add_to(state, table)
        table.add_to(state.arrays, self._features.width)
        return state

    def _add_to(self, state: State, table: VectorTable) -> None:
        self._join.add_to(state, table)
        if self._cross_fit is not None:
            self._cross_fit.add_to(state)

    def _restore(self, state: State) -> None:
        self._restore_from(state, VectorTable(state.arrays))

    def _restore_from(self, state: State, table: VectorTable) -> None:
        values, saved = state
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
