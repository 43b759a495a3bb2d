"""Learners that move L by small steps: what ITML, LMNN and NCA have in common."""

import math
from types import ModuleType

import numpy as np

from streamdml.base.linalg import svd
from streamdml.base.metric import Metric
from streamdml.base.validation import options
from streamdml.compiled import scaling
from streamdml.compiled.layout import Arrays, Column, DistanceStat, Floats, Scalar, is_single
from streamdml.online import space, subspace, wide
from streamdml.online.base import OnlineLearner
from streamdml.online.core import Core

_REFRESH_EVERY = 512
RAREST_SHRINK = 12_000  # updates
_LEAST_SHRINKAGE = 0.1  # that is worth the SVD of a wide map before then
_LARGEST_STRETCH = 1e4  # of one direction over another, on scaled features


class StepwiseLearner(OnlineLearner):
    learning_rate: float

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        learning_rate: float = 0.2,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            learning_rate=learning_rate,
            seed=seed,
        )


class StepwiseCore(Core):
    """A core that takes a small step for each piece of evidence, and keeps L well scaled."""

    rule: ModuleType  # with the compiled `learn_labeled` and `learn_triplet`
    learns_from = "labels and triplets"
    takes_triplets = is_averaged = True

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
        options.require_between("learning_rate", learning_rate, 0, 10)
        self.learning_rate = float(learning_rate)
        super().__init__(n_neighbors, window_size, n_components, init, seed, memory_size)
        if init is not None:
            self.arrays.scalars[Scalar.SUBSPACE_SUPPORT] = subspace.GIVEN_SUPPORT

    def learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        rate = self.learning_rate * self.learning_rate_scale
        return self.rule.learn_labeled(self.arrays, row, code, weight, rate)  # type: ignore[no-any-return]

    def learn_triplet(self, points: Floats, weight: float) -> None:
        rate = self.learning_rate * self.learning_rate_scale
        if self.rule.learn_triplet(self.arrays, points, weight, rate):
            self.refresh()

    def refresh(self) -> None:
        arrays, scalars = self.arrays, self.arrays.scalars
        if has_stepped := wide.has_waiting(arrays):
            wide.take_steps(arrays, arrays.components)
            scalars[wide.COUNTS] = 0
        self._rescale()
        if arrays.subspace_gradient.size and self.learning_rate:
            subspace.step(arrays, self.learning_rate)
            subspace.reinitialize(arrays, self.task.as_classes)
        if scalars[Scalar.CLOCK] >= scalars[Scalar.SPECTRUM_SHRUNK_AT] + self._shrink_interval():
            _shrink_spectrum(arrays)
        _match_distances(arrays)
        if has_stepped:
            wide.cut_to_singles(arrays.components)
        space.remap(arrays)
        wait = subspace.STEP_EVERY if arrays.subspace_gradient.size else self._usual_interval()
        space.schedule(arrays, wide.STEP_EVERY if has_stepped else wait)

    def _usual_interval(self) -> int:
        return max(_REFRESH_EVERY, len(self.arrays.components))

    def _shrink_interval(self) -> int:
        if is_single(self.arrays) and self.arrays.scalars[Scalar.SHRINKAGE] < _LEAST_SHRINKAGE:
            return RAREST_SHRINK
        return self._usual_interval()

    def restart(self, components: Floats) -> None:
        super().restart(components)
        self.arrays.scalars[[Scalar.TARGET_NORM, Scalar.SHRINKAGE]] = 0

    def discount(self, events: int) -> None:
        scalars = self.arrays.scalars
        scalars[Scalar.STEPS] = min(scalars[Scalar.STEPS], events)

    def _rescale(self) -> None:
        """Keep what was learned on scaled features, as the scales change."""
        arrays, columns = self.arrays, self.arrays.columns
        # A given metric holds as given, but for features that it never saw vary.
        free = np.ones(self.features.width, dtype=bool)
        if self.init is not None:
            scales = self.init.feature_scales
            free[: len(self.init.center)] = False if scales is None else scales == 0
        old_scale = columns[Column.SCALE].copy()
        scaling.update_columns(columns)
        settled = columns[Column.ACTIVE] == 1
        arrays.components[:] *= np.where(free & settled, old_scale / columns[Column.SCALE], 1)
        space.level(arrays, free & ~settled)
        columns[Column.ACTIVE] = space.varied(arrays)
        if arrays.scalars[Scalar.CLOCK] == 1 and free.all():
            arrays.distance_stats[:] = 0  # They were read before any scale was known.


def _shrink_spectrum(arrays: Arrays) -> None:
    """Shrink the spectrum toward Euclidean distance on scaled features, and hold the overall size.

    Steps multiply, so alone they would let the singular values drift to zero or infinity.
    Here `A = L · diag(scale) = U S Vᵀ` becomes `U S^(1/(1+λ)) Vᵀ`, which rotates no output.
    """
    scalars, (active, scaled) = arrays.scalars, space.scaled_map(arrays)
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
    space.set_scaled_map(arrays, active, (outputs * (size * relative)) @ inputs)
    scalars[Scalar.TARGET_NORM] = scalars[Scalar.TARGET_NORM] or size
    space.resize(arrays, scalars[Scalar.TARGET_NORM] / size)


def _match_distances(arrays: Arrays) -> None:
    """Rescale to the unit of the given distances, which rank-one steps would reach only slowly."""
    count, mean, variance = arrays.distance_stats[DistanceStat.DISTANCE_RATIO]
    if count >= 16:
        arrays.distance_stats[DistanceStat.DISTANCE_RATIO] = 0
        if abs(mean) > 0.5 + 3 * math.sqrt(variance / count):
            space.resize(arrays, math.exp(mean / 2))
            arrays.scalars[Scalar.TARGET_NORM] = 0
