"""Information-theoretic metric learning, online."""

import warnings
from collections.abc import Hashable
from typing import Self

import numpy as np

from streamdml.compiled import itml
from streamdml.compiled.layout import DistanceStat, Floats
from streamdml.metric import Metric
from streamdml.online import block
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.stepwise import StepwiseLearner
from streamdml.storage import State

_SHRINK_EVERY_PER_COMPONENT = 32
_RAREST_SHRINK = 12_000  # updates
_PAIR_STATS = [
    DistanceStat.SIMILAR_PAIRS,
    DistanceStat.DISSIMILAR_PAIRS,
    DistanceStat.DISTANCE_RATIO,
]


class OnlineITML(StepwiseLearner):
    """Learn a distance by exact LogDet steps. The one learner that takes every kind of evidence.

    A similar pair that is too far apart is pulled in, and a dissimilar pair that is too close is
    pushed out, each by the smallest change to the metric that the LogDet divergence knows.
    Labels, triplets and chunklets are turned into such pairs.

    Parameters
    ----------
    n_neighbors
        How many rows vote on a prediction.
    window_size
        How many of the latest labelled rows are kept.
    n_components
        The number of dimensions to map to. By default, one for each feature.
    init
        A `Metric` to start from. By default, Euclidean distance on scaled features.
    learning_rate
        About the share by which one early step changes a squared distance.
    seed
        Makes runs repeatable.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = OnlineITML(seed=0)
    >>> score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    >>> score.get() > 0.92
    True

    References
    ----------
    Jain, Kulis, Dhillon and Grauman (2008). Online metric learning and fast similarity search.

    """

    _learns_from = "labels, pairs, triplets and chunklets"
    _takes_chunklets = True
    _rule = itml
    _gathers_steps = True  # Not where others read its arrays directly.

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        window_size: int = 1000,
        n_components: int | None = None,
        init: Metric | None = None,
        learning_rate: float = 0.2,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            window_size=window_size,
            n_components=n_components,
            init=init,
            learning_rate=learning_rate,
            seed=seed,
        )
        self._last_points = OpenChunklets()
        self._block: block.PairBlock | None = None

    @property
    def _components(self) -> Floats:
        components = self._arrays.components
        return components if self._block is None else self._block.applied(components)

    def _mapped(self, offsets: Floats) -> Floats:
        mapped = super()._mapped(offsets)
        return mapped if self._block is None else self._block.carried(mapped)

    def _project(self, row: Floats) -> Floats:
        mapped = super()._project(row)
        return mapped if self._block is None else self._block.carried(mapped)

    def _learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Pair each point with the one before it, and with the last of a group that differs."""
        previous = self._last_points.get(group)
        chain = rows if previous is None else np.vstack([previous, rows])
        pairs = [(chain[i], chain[i + 1]) for i in range(len(chain) - 1)]
        similar = len(pairs)
        rivals = [row for row in map(self._last_points.get, others) if row is not None]
        if len(rivals) < len(others):
            warnings.warn(
                "differs_from names a group with no points, which teaches nothing", stacklevel=3
            )
        if rivals:
            count = max(len(rows), len(rivals))
            pairs += [(rows[i % len(rows)], rivals[i % len(rivals)]) for i in range(count)]
        if group is not None:
            self._last_points.put(group, rows[-1].copy())
        if pairs:
            verdicts = (np.arange(len(pairs)) < similar).astype(np.float64)
            self._learn_pairs(np.array(pairs), verdicts, False, np.full(len(pairs), weight))

    def _learn_triplet(self, points: Floats, weight: float) -> None:
        self._settle()
        super()._learn_triplet(points, weight)

    def _check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        pass

    def _learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        rates, done = weights * (self.learning_rate * self._learning_rate_scale), 0
        while done < len(pairs):
            if self._block is None and self._gathers_steps and block.suits(self._arrays):
                self._block = block.PairBlock(*self._arrays.components.shape)
            learn = itml.learn_pairs if self._block is None else self._block.learn
            learned, due = learn(
                self._arrays, pairs[done:], verdicts[done:], are_distances, rates[done:]
            )
            done += learned
            if due:
                self._refresh()

    def _settle(self) -> None:
        """Take any waiting steps. Whatever else changes the map or the window calls this first."""
        if self._block is not None:
            self._block.settle(self._arrays.components)

    def _refresh(self) -> None:
        self._settle()
        super()._refresh()

    def _shrink_interval(self) -> int:
        """Beside blocks of pairs, its SVD would be most of the cost."""
        interval, arrays = super()._shrink_interval(), self._arrays
        if block.is_wide(arrays) and arrays.distance_stats[_PAIR_STATS, 0].any():
            rank = len(arrays.components)
            return max(interval, min(_SHRINK_EVERY_PER_COMPONENT * rank, _RAREST_SHRINK))
        return interval

    def _restart(self, components: Floats) -> None:
        self._block = None
        super()._restart(components)

    def _replace_map(self, components: Floats) -> None:
        self._block = None
        super()._replace_map(components)

    def _make_room(self, rows: int) -> None:
        self._settle()
        self._block = None
        super()._make_room(rows)

    def _widen(self, width: int) -> None:
        self._settle()
        self._block = None
        super()._widen(width)
        self._last_points.widen(width - self._features.width)

    def _state(self) -> State:
        state = super()._state()
        self._last_points.add_to(state, self._features.width)
        if self._block is not None:
            self._block.add_to(state)
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        learner = super()._from_state(state)
        learner._last_points = OpenChunklets.from_state(state, learner._features.width)
        if "steps" in state.arrays:
            learner._block = block.PairBlock(*learner._arrays.components.shape)
            learner._block.restore(state, learner._arrays)
        return learner
