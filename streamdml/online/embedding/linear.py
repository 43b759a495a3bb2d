"""The embedding that moves L by small steps, under the ITML, LMNN, NCA or MLKR rule."""

import math
import warnings
from collections.abc import Callable, Hashable
from types import ModuleType

import numpy as np

from streamdml.base.linalg import svd
from streamdml.base.metric import Metric
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled import itml, scaling
from streamdml.compiled.layout import (
    MOST_ACCUMULATED,
    WIDE,
    Column,
    DistanceStat,
    Floats,
    Scalar,
    Singles,
    Slots,
    aligned_zeros,
)
from streamdml.online.embedding import block, subspace, wide
from streamdml.online.embedding.chunklets import OpenChunklets
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.index.dense import DenseIndex

_REFRESH_EVERY, _WIDE_REFRESH_EVERY = 512, 256
_WIDE_LAG = 0.12  # Most of a wide map's movement is noise, spread over many directions.
_RAREST_SHRINK = 12_000  # updates
_SHRINK_EVERY_PER_COMPONENT = 32  # with blocks of pairs, or the SVD would be most of the cost
_LEAST_SHRINKAGE = 0.1  # that is worth the SVD of a wide map before then
_LARGEST_STRETCH = 1e4  # of one direction over another, on scaled features
_COUNTS = [Scalar.PULLS, Scalar.PUSHES]
_PAIR_STATS = [
    DistanceStat.SIMILAR_PAIRS,
    DistanceStat.DISSIMILAR_PAIRS,
    DistanceStat.DISTANCE_RATIO,
]


class LinearEmbedding(DenseEmbedding):
    """A map that takes a small step for each piece of evidence, and is kept well scaled.

    `rule` is a module of `compiled` with `learn_labeled`, and perhaps `learn_triplet` and its own
    `LAG`. Pairs and chunklets always take ITML's step.
    """

    saved = {
        "_gradient": Array("rank", None),
        "_accumulated": Array(2, None, "rank", dtype=np.float32, used=lambda own: own._updates()),
        "_block": Saved,
        "_has_row_last": bool,
        "last_points": Saved,
    }
    last_points: OpenChunklets

    def __init__(
        self,
        index: DenseIndex,
        rule: ModuleType,
        as_classes: Callable[[Floats], Floats],
        n_components: int | None,
        init: Metric | None,
        learning_rate: float,
        seed: int | None,
    ) -> None:
        self._rule, self._as_classes, self.learning_rate = rule, as_classes, learning_rate
        self._gradient, self._accumulated = np.zeros((0, 0)), np.zeros((2, 0, 0), np.float32)
        self._block, self._has_row_last = block.PairBlock(), False
        super().__init__(index, n_components, init, seed)
        self.last_points = OpenChunklets(self.columns.shape[1])
        if init is not None:
            self.scalars[Scalar.SUBSPACE_SUPPORT] = subspace.GIVEN_SUPPORT

    def restored(self) -> None:
        counts, clock = self.scalars[_COUNTS], self.scalars[Scalar.CLOCK]
        if not (
            0 <= counts.min() <= counts.max() == self._accumulated.shape[1] <= MOST_ACCUMULATED
            and self._block.count <= clock % itml.PAIR_BLOCK
            and self.last_points.width == self.columns.shape[1]
            and self._gradient.shape == self._gradient_shape()
        ):
            raise ValueError("the accumulated updates do not match the map")
        super().restored()

    def _gradient_shape(self) -> tuple[int, int]:
        rank, width = self.components.shape
        return rank, width if rank < width else 0

    def _link(self) -> None:
        super()._link()
        rank, width = self.components.shape
        if self._gradient.shape != self._gradient_shape():
            self._gradient = np.zeros(self._gradient_shape())
        self._is_wide = rank == width >= WIDE
        self.lag = 0.0 if self._is_wide else DenseEmbedding.lag
        if self.index.memory_size:  # Its rows are most of the cost of following the map.
            self.lag = _WIDE_LAG if self._is_wide else getattr(self._rule, "LAG", self.lag)
        room = aligned_zeros((2, MOST_ACCUMULATED * self._is_wide, rank), np.float32)
        if count := self._accumulated.shape[1] and int(self.scalars[_COUNTS].max()):
            room[:, :count] = self._accumulated[:, :count]
        self._accumulated = room
        self.arrays = self.arrays._replace(subspace_gradient=self._gradient, accumulated=room)

    # The map

    @property
    def published(self) -> Floats | None:
        """A labelled row's step shows once the index has it, so that votes and users agree."""
        if self.champion is None and self._has_row_last and not self._is_wide:
            return self.index.view.components
        return self.champion

    def exact_components(self) -> Floats:
        return self._block.applied(self.components)

    def apply_map(self, offsets: Floats) -> Floats:
        return self._block.carried(self.components @ offsets)

    def project(self, row: Floats) -> Floats:
        return self._block.carried(self.project_by(self.components, row))

    def latest_components(self) -> Floats:
        self._take_updates(components := self.exact_components().copy())
        return components

    def _updates(self) -> Singles:
        return self._accumulated[:, : int(self.scalars[_COUNTS].max())]

    def _take_updates(self, components: Floats) -> bool:
        pulls, pushes = map(int, self.scalars[_COUNTS])
        if pulls or pushes:
            factors = self.columns[Column.SCALE] / scaling.typical_weight(
                components, self.columns, self.varied()
            )
            wide.take_steps(
                components, self._accumulated[0, :pulls], self._accumulated[1, :pushes], factors
            )
            wide.cut_to_singles(components)
        return bool(pulls or pushes)

    def _settle(self) -> bool:
        """Apply the accumulated updates to L, and tell whether a wide map had any."""
        self._block.settle(self.components)
        has_stepped = self._take_updates(self.components)
        self._drop_updates()
        return has_stepped

    def _drop_updates(self) -> None:
        self._updates()[:], self.scalars[_COUNTS], self._block.terms = 0, 0, None

    # Evidence

    def learn_labeled(self, row: bytes, code: float, weight: float) -> None:
        if self._block.terms is not None:
            self._block.settle(self.components)
        self._has_row_last = True
        index = self.index.arrays if self.champion is None else self.searched()
        rate = self.learning_rate * self.learning_rate_scale
        if self._rule.learn_labeled(self.arrays, index, row, code, weight, rate):
            self.catch_up()

    def learn_triplet(self, points: Floats, weight: float) -> None:
        self._block.settle(self.components)
        self._has_row_last = False
        rate = self.learning_rate * self.learning_rate_scale
        if self._rule.learn_triplet(self.arrays, points, weight, rate):
            self.catch_up()

    def learn_pairs(
        self, pairs: Floats, labels: Floats, are_distances: bool, weights: Floats
    ) -> None:
        rate, done, self._has_row_last = self.learning_rate * self.learning_rate_scale, 0, False
        while done < len(pairs):
            is_in_block = self._block.terms is not None or block.suits(self.arrays)
            learn = self._block.learn if is_in_block else itml.learn_pairs
            batch = pairs[done:], labels[done:], are_distances, weights[done:]
            learned, is_due = learn(self.arrays, *batch, rate)
            done += learned
            if is_due:
                self.catch_up()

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
                "differs_from names a group with no points, which teaches nothing", stacklevel=6
            )
        if negatives:
            count = max(len(rows), len(negatives))
            pairs += [(rows[i % len(rows)], negatives[i % len(negatives)]) for i in range(count)]
        if group is not None:
            self.last_points.put(group, rows[-1].copy())
        if pairs:
            labels = (np.arange(len(pairs)) < similar).astype(np.float64)
            self.learn_pairs(np.array(pairs), labels, False, np.full(len(pairs), weight))

    # Refreshing

    def refresh(self) -> None:
        scalars, has_stepped = self.scalars, self._settle()
        self._rescale()
        if self._gradient.size and self.learning_rate:
            subspace.step(self, self.learning_rate)
            subspace.reinitialize(self, self._as_classes)
        shrink_at = scalars[Scalar.SPECTRUM_SHRUNK_AT] + self._shrink_interval()
        if is_shrunk := scalars[Scalar.CLOCK] >= shrink_at:
            self._shrink_spectrum()
        self._match_distances()
        if is_shrunk and not self._is_wide and self._has_row_last:
            self.follow(exactly=True)  # Or steps that never add up to the lag would never show.
        if has_stepped:
            wide.cut_to_singles(self.components)
        wait = subspace.STEP_EVERY if self._gradient.size else self._usual_interval()
        wait = self._schedule(_WIDE_REFRESH_EVERY if has_stepped else wait)
        # Among hundreds of features, one or another is always calling for a refresh.
        scalars[Scalar.REFRESH_NOT_BEFORE] = self._is_wide * (scalars[Scalar.CLOCK] + wait // 2)

    def _usual_interval(self) -> int:
        return max(_REFRESH_EVERY, len(self.components))

    def _shrink_interval(self) -> int:
        if block.is_large(self.arrays) and self.distance_stats[_PAIR_STATS, 0].any():
            interval = min(_SHRINK_EVERY_PER_COMPONENT * len(self.components), _RAREST_SHRINK)
            return max(self._usual_interval(), interval)
        if self._is_wide and self.scalars[Scalar.SHRINKAGE] < _LEAST_SHRINKAGE:
            return _RAREST_SHRINK
        return self._usual_interval()

    def _rescale(self) -> None:
        """Keep what was learned on scaled features, as the scales change."""
        columns = self.columns
        # A given metric holds as given, but for features that it never saw vary.
        free = np.ones(columns.shape[1], dtype=bool)
        if self.init is not None:
            scales = self.init.feature_scales
            free[: len(self.init.center)] = False if scales is None else scales == 0
        old_scale = columns[Column.SCALE].copy()
        scaling.update_columns(columns)
        settled = columns[Column.ACTIVE] == 1
        self.components *= np.where(free & settled, old_scale / columns[Column.SCALE], 1)
        self._level(self.components, free & ~settled)
        columns[Column.ACTIVE] = self.varied()
        if self.scalars[Scalar.CLOCK] == 1 and free.all():
            self.distance_stats[:] = 0  # They were read before any scale was known.

    def _shrink_spectrum(self) -> None:
        """Shrink the spectrum toward Euclidean distance on scaled features, and hold its size.

        Steps multiply, so alone they would let the singular values drift to zero or infinity.
        Here `A = L · diag(scale) = U S Vᵀ` becomes `U S^(1/(1+λ)) Vᵀ`, which rotates no output.
        """
        scalars, (active, scaled) = self.scalars, subspace.scaled_map(self)
        shrinkage, scalars[Scalar.SHRINKAGE] = scalars[Scalar.SHRINKAGE], 0
        scalars[Scalar.SPECTRUM_SHRUNK_AT] = scalars[Scalar.CLOCK]
        if not active.any():
            return
        outputs, singular_values, inputs = svd(scaled)
        size = math.sqrt(np.mean(singular_values**2)) or 1.0
        relative = singular_values / size
        # A direction that a given metric lacks would take too long to grow from the floor.
        relative[relative < 1e-10] = 0.1
        relative = np.maximum(relative, relative.max() / _LARGEST_STRETCH) ** (1 / (1 + shrinkage))
        relative /= math.sqrt(np.mean(relative**2))
        subspace.set_scaled_map(self, active, (outputs * (size * relative)) @ inputs)
        scalars[Scalar.TARGET_NORM] = scalars[Scalar.TARGET_NORM] or size
        self._resize(scalars[Scalar.TARGET_NORM] / size)

    def _match_distances(self) -> None:
        """Rescale to the unit of the given distances, which steps would reach only slowly."""
        count, mean, variance = self.distance_stats[DistanceStat.DISTANCE_RATIO]
        if count >= 16:
            self.distance_stats[DistanceStat.DISTANCE_RATIO] = 0
            if abs(mean) > 0.5 + 3 * math.sqrt(variance / count):
                self._resize(math.exp(mean / 2))
                self.scalars[Scalar.TARGET_NORM] = 0

    def _resize(self, factor: float) -> None:
        """Multiply every distance by `factor`."""
        self.components *= factor
        is_distance = np.arange(len(DistanceStat)) != DistanceStat.DISTANCE_RATIO
        self.distance_stats[is_distance, 1] += 2 * np.log(factor)

    # Changes from outside

    def replace_map(self, components: Floats) -> None:
        super().replace_map(components)
        self._drop_updates()
        self._gradient[:] = 0  # It was taken with respect to the old L.
        if self._is_wide:
            wide.cut_to_singles(self.components)

    def restart(self, components: Floats) -> None:
        super().restart(components)
        self.scalars[[Scalar.TARGET_NORM, Scalar.SHRINKAGE]] = 0

    def discount(self, events: int) -> None:
        self.scalars[Scalar.STEPS] = min(self.scalars[Scalar.STEPS], events)

    def set_features(self, sources: Slots) -> None:
        self._settle()
        self._gradient = np.zeros((0, 0))
        self.last_points.set_features(sources)
        super().set_features(sources)
