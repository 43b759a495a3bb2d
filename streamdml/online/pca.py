"""Principal components of a stream."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from streamdml.base import limits
from streamdml.base.features import Features
from streamdml.base.linalg import svd
from streamdml.base.metric import Metric
from streamdml.base.validation import options
from streamdml.base.validation.values import Floats
from streamdml.online.unsupervised import UnsupervisedMap

# Directions kept beyond those asked for, so that one which matters only later is not lost.
_SPARE = 64
_LONGEST_WAIT = 64


class OnlinePCA(UnsupervisedMap):
    """Principal component analysis as a River transformer, by incremental SVD (Ross et al. 2008).

    The outputs are keyed 0, 1, ... Features are centred but not scaled, and a missing one counts as
    its mean. Rows take effect in blocks of up to 64. With up to `n_components` + 64 features the
    result is exact, and with more it takes memory and time in proportion to them.

    Parameters
    ----------
    n_components
        The number of outputs.
    half_life
        The rows after which a row counts half as much. By default nothing is forgotten.
    prefix
        With "p", the outputs are keyed "p0", "p1", ... Each step of a union needs its own.

    Examples
    --------
    >>> pca = OnlinePCA(n_components=1)
    >>> for t in range(100):
    ...     pca.learn_one({"a": 3 * t, "b": 4 * t})
    >>> pca.metric.components.round(3)
    array([[0.6, 0.8]])

    """

    __module__ = "streamdml"

    # The categories that one row at most has had, which the map leaves out. A pickle may lack it.
    _rare: Mapping[Hashable, int] = MappingProxyType({})

    def __init__(
        self, n_components: int = 2, *, half_life: float | None = None, prefix: str | None = None
    ) -> None:
        options.require_whole("n_components", n_components, 1)
        options.require_between("n_components", n_components, 1, limits.MOST_COMPONENTS)
        if half_life is not None:
            options.require_between("half_life", half_life, 1, 1e18)
        super().__init__(prefix)
        self.n_components = int(n_components)
        self.half_life = half_life
        self._rows, self._weight = 0, 0.0
        self._waiting: list[Floats] = []
        self._mean = np.empty(0)  # NaN until a feature has had a value
        self._root = np.empty((0, 0))  # R, with scatter = RᵀR
        self._components = np.empty((self.n_components, 0))

    @property
    def metric(self) -> Metric:
        """The map so far, as a snapshot."""
        features = self._features.without(self._rare)
        places = [self._features.positions[name] for name in features.names]
        return Metric(
            self._components[:, places],
            np.nan_to_num(self._mean[places]),
            features.names if features.named else None,
            learner=type(self).__name__,
            events=self._rows,
        )

    def _learn(self, features: Features, rows: Floats) -> None:
        if features.encoding.columns:
            new = [name for name in features.encoding.names if name not in self._features.positions]
            counts: dict[Hashable, int] = dict(self._rare) | dict.fromkeys(new, 0)
            for name in counts:
                counts[name] += int((rows[:, features.positions[name]] > 0).sum())
            self._rare = {name: count for name, count in counts.items() if count < 2}
        if added := features.width - len(self._mean):
            self._mean = np.pad(self._mean, (0, added), constant_values=np.nan)
            self._root = np.pad(self._root, [(0, 0), (0, added)])
            self._components = np.pad(self._components, [(0, 0), (0, added)])
        for row in rows:
            self._waiting.append(row)
            if len(self._waiting) > min(self._rows // 8, _LONGEST_WAIT - 1):
                self._merge()

    def _merge(self) -> None:
        """Merge the waiting rows into the mean and the scatter.

        Two scatters add, with n₁n₂/(n₁+n₂) · δδᵀ for the gap δ between their means.
        """
        block = np.full((len(self._waiting), len(self._mean)), np.nan)
        for line, row in zip(block, self._waiting, strict=True):
            line[: len(row)] = row
        self._rows, self._waiting = self._rows + len(block), []
        if not block.size:
            return
        firsts = block[np.isnan(block).argmin(axis=0), np.arange(block.shape[1])]
        self._mean = np.where(np.isnan(self._mean), firsts, self._mean)
        block = np.nan_to_num(block - self._mean)
        kept = 1.0 if self.half_life is None else 0.5 ** (len(block) / self.half_life)
        old, gap = kept * self._weight, block.mean(axis=0)
        self._weight = old + len(block)
        fraction = len(block) / self._weight
        self._mean += fraction * gap
        stacked = np.vstack(
            [np.sqrt(kept) * self._root, block - gap, np.sqrt(old * fraction) * gap]
        )
        _, spreads, axes = svd(stacked)
        count = min(np.count_nonzero(spreads > 1e-10 * spreads[0]), self.n_components + _SPARE)
        self._root = spreads[:count, None] * axes[:count]
        self._set_components(axes[: min(count, self.n_components)])

    def _set_components(self, axes: Floats) -> None:
        """Take on new axes. Each output keeps its sign, for the sake of the model downstream."""
        agreement = np.sum(axes * self._components[: len(axes)], axis=1)
        agreement = np.where(agreement == 0, axes.sum(axis=1), agreement)
        self._components[:] = 0
        self._components[: len(axes)] = np.where(agreement[:, None] < 0, -axes, axes)

    def _map(self, features: Features, rows: Floats) -> Any:
        offsets = rows[:, : len(self._mean)] - self._mean
        offsets[np.isnan(offsets)] = 0
        if self._rare:
            offsets[:, [features.positions[name] for name in self._rare]] = 0
        return offsets @ self._components.T
