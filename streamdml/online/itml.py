"""Information-theoretic metric learning, online."""

import warnings
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.storage import State
from streamdml.compiled import itml
from streamdml.compiled.layout import DistanceStat, Floats
from streamdml.online import block
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.stepwise import RAREST_SHRINK, StepwiseCore, StepwiseLearner

_SHRINK_EVERY_PER_COMPONENT = 32
_PAIR_STATS = [
    DistanceStat.SIMILAR_PAIRS,
    DistanceStat.DISSIMILAR_PAIRS,
    DistanceStat.DISTANCE_RATIO,
]


class ITMLCore(StepwiseCore):
    """ITML's core. It turns chunklets into pairs, and takes wide pairs in blocks."""

    learns_from = "labels, pairs, triplets and chunklets"
    takes_chunklets = True
    rule = itml
    gathers_steps = True  # Not where others read its arrays directly.
    last_points: OpenChunklets
    _block: block.PairBlock | None = None

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        learning_rate: float,
        seed: int | None,
        memory_size: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors, window_size, n_components, init, learning_rate, seed, memory_size
        )
        self.last_points = OpenChunklets()

    @property
    def components(self) -> Floats:
        components = self.arrays.components
        return components if self._block is None else self._block.applied(components)

    def apply_map(self, offsets: Floats) -> Floats:
        mapped = super().apply_map(offsets)
        return mapped if self._block is None else self._block.carried(mapped)

    def project(self, row: Floats) -> Floats:
        mapped = super().project(row)
        return mapped if self._block is None else self._block.carried(mapped)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Pair each point with the one before it, and with the last of a group that differs."""
        previous = self.last_points.get(group)
        chain = rows if previous is None else np.vstack([previous, rows])
        pairs = [(chain[i], chain[i + 1]) for i in range(len(chain) - 1)]
        similar = len(pairs)
        negatives = [row for row in map(self.last_points.get, others) if row is not None]
        if len(negatives) < len(others):
            warnings.warn(
                "differs_from names a group with no points, which teaches nothing", stacklevel=5
            )
        if negatives:
            count = max(len(rows), len(negatives))
            pairs += [(rows[i % len(rows)], negatives[i % len(negatives)]) for i in range(count)]
        if group is not None:
            self.last_points.put(group, rows[-1].copy())
        if pairs:
            verdicts = (np.arange(len(pairs)) < similar).astype(np.float64)
            self.learn_pairs(np.array(pairs), verdicts, False, np.full(len(pairs), weight))

    def learn_triplet(self, points: Floats, weight: float) -> None:
        self._settle()
        super().learn_triplet(points, weight)

    def check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        pass

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        rate, done = self.learning_rate * self.learning_rate_scale, 0
        while done < len(pairs):
            if self._block is None and self.gathers_steps and block.suits(self.arrays):
                self._block = block.PairBlock(*self.arrays.components.shape)
            learn = itml.learn_pairs if self._block is None else self._block.learn
            learned, due = learn(
                self.arrays, pairs[done:], verdicts[done:], are_distances, weights[done:], rate
            )
            done += learned
            if due:
                self.refresh()

    def _settle(self) -> None:
        """Apply any waiting steps. Whatever else changes the map or the window calls this first."""
        if self._block is not None:
            self._block.settle(self.arrays.components)

    def refresh(self) -> None:
        self._settle()
        super().refresh()

    def _shrink_interval(self) -> int:
        """Return a longer interval with blocks of pairs, or the SVD would be most of the cost."""
        arrays = self.arrays
        if block.is_wide(arrays) and arrays.distance_stats[_PAIR_STATS, 0].any():
            rank = len(arrays.components)
            interval = min(_SHRINK_EVERY_PER_COMPONENT * rank, RAREST_SHRINK)
            return max(self._usual_interval(), interval)
        return super()._shrink_interval()

    def restart(self, components: Floats) -> None:
        self._block = None
        super().restart(components)

    def replace_map(self, components: Floats) -> None:
        self._block = None
        super().replace_map(components)

    def make_room(self, rows: int) -> None:
        self._settle()
        self._block = None
        super().make_room(rows)

    def widen(self, width: int) -> None:
        self._settle()
        self._block = None
        super().widen(width)
        self.last_points.widen(width - self.features.width)

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        self._settle()
        self._block = None
        super().narrow(features, is_kept)
        self.last_points.narrow(is_kept)

    def state(self) -> State:
        state = super().state()
        self.last_points.add_to(state, self.features.width)
        if self._block is not None:
            self._block.add_to(state)
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        self.last_points = OpenChunklets.from_state(state, self.features.width)
        if "steps" in state.arrays:
            self._block = block.PairBlock(*self.arrays.components.shape)
            self._block.restore(state, self.arrays)


class OnlineITML(StepwiseLearner, core=ITMLCore):
    """Learn a distance by exact LogDet steps. The one learner that takes every kind of evidence.

    A similar pair that is too far apart is pulled in, and a dissimilar pair that is too close is
    pushed out, each by the smallest change to the metric that the LogDet divergence knows.
    Labels, triplets and chunklets are turned into such pairs.

    Parameters
    ----------
    n_neighbors
        How many rows vote on a prediction, or "auto" to learn how many, and how recent.
    window_size
        How many of the latest labelled rows are kept.
    memory_size
        How many older rows are kept beside those. By default, four windows' worth with "auto", and
        none with a number.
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

    __module__ = "streamdml"
