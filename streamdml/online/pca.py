"""Principal components of a stream."""

from typing import Any

import numpy as np

from streamdml.base import limits
from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.linalg import svd
from streamdml.base.metric import Metric
from streamdml.base.storage.saved import Array
from streamdml.base.validation.options import require_between, require_whole
from streamdml.base.validation.values import Floats
from streamdml.compiled import moments
from streamdml.compiled.layout import COLUMN_ROWS, SCALARS, Column
from streamdml.online.options import Options
from streamdml.online.unsupervised import MapCore, UnsupervisedMap

# Directions kept beyond those asked for, so that one which matters only later is not lost.
_SPARE = 64
_LONGEST_WAIT = 64


class _Scatter(MapCore):
    """The mean, the scatter and its leading axes, and the rows that have yet to count in them."""

    saved = {
        "rows": int,
        "_weight": float,
        "_waiting": Array(None, "width"),
        "_columns": Array(COLUMN_ROWS, "width"),
        "uses": Array("width"),
        "mean": Array("width"),
        "_root": Array(None, "width"),
        "components": Array(None, "width"),
    }

    def __init__(self, count: int, half_life: float | None) -> None:
        self._count, self._half_life = count, half_life
        self.rows, self._weight = 0, 0.0
        self._waiting, self._columns = np.empty((0, 0)), np.empty((COLUMN_ROWS, 0))
        self.uses = np.empty(0)  # A category that one row at most has had is left out of the map.
        self.mean = np.empty(0)  # NaN until a feature has had a value
        self._root = np.empty((0, 0))  # R, with scatter = RᵀR
        self.components = np.empty((count, 0))

    def restored(self) -> None:
        if self.components.shape != (self._count, self.features.width):
            raise ValueError("the components do not match the features")

    def learn(self, features: Features, rows: Floats) -> None:
        if features.width > self.features.width:
            self._widen(features)
        if features.encoding.columns:
            self.uses += (rows > 0).sum(axis=0)
        while len(rows):
            count = min(self.rows // 8 + 1, _LONGEST_WAIT) - len(self._waiting)
            self._waiting, rows = np.vstack([self._waiting, rows[:count]]), rows[count:]
            if len(self._waiting) >= min(self.rows // 8 + 1, _LONGEST_WAIT):
                self._merge()

    def _widen(self, features: Features) -> None:
        new = features.columns[self.features.width :]
        self.uses = np.r_[self.uses, [0 if type(name) is Indicator else np.inf for name in new]]
        self._waiting, self.mean, self._columns, self._root, self.components = (
            features.aligned(array, self.features, blank)
            for array, blank in zip(
                (self._waiting, self.mean, self._columns, self._root, self.components),
                (np.nan, np.nan, 0.0, 0.0, 0.0),
                strict=True,
            )
        )
        self.features = features

    def _merge(self) -> None:
        """Merge the waiting rows into the mean and the scatter.

        Two scatters add, with n₁n₂/(n₁+n₂) · δδᵀ for the gap δ between their means.
        """
        block, self._waiting = self._waiting.copy(), self._waiting[:0]
        self.rows += len(block)
        if not block.size:
            return
        moments.blank_outliers(
            self._columns, np.zeros(SCALARS), block, spoiled := np.zeros(block.shape[1], np.bool_)
        )
        self.mean[spoiled], self._root[:, spoiled] = self._columns[Column.MEAN, spoiled], 0
        firsts = block[np.isnan(block).argmin(axis=0), np.arange(block.shape[1])]
        self.mean = np.where(np.isnan(self.mean), firsts, self.mean)
        block = np.nan_to_num(block - self.mean)
        kept = 1.0 if self._half_life is None else 0.5 ** (len(block) / self._half_life)
        old, gap = kept * self._weight, block.mean(axis=0)
        self._weight = old + len(block)
        fraction = len(block) / self._weight
        self.mean += fraction * gap
        stacked = np.vstack(
            [np.sqrt(kept) * self._root, block - gap, np.sqrt(old * fraction) * gap]
        )
        _, spreads, axes = svd(stacked)
        count = min(np.count_nonzero(spreads > 1e-10 * spreads[0]), self._count + _SPARE)
        self._root = spreads[:count, None] * axes[:count]
        self._set_components(axes[: min(count, self._count)])

    def _set_components(self, axes: Floats) -> None:
        """Take on new axes. Each output keeps its sign, for the sake of the model downstream."""
        agreement = np.sum(axes * self.components[: len(axes)], axis=1)
        agreement = np.where(agreement == 0, axes.sum(axis=1), agreement)
        self.components[:] = 0
        self.components[: len(axes)] = np.where(agreement[:, None] < 0, -axes, axes)

    def map(self, features: Features, rows: Floats) -> Any:
        offsets = rows[:, : len(self.mean)] - self.mean
        offsets[np.isnan(offsets) | (self.uses < 2)] = 0
        return offsets @ self.components.T


class OnlinePCA(UnsupervisedMap[_Scatter]):
    """Principal component analysis as a River transformer, by incremental SVD (Ross et al. 2008).

    The outputs are keyed 0, 1, ... Features are centred but not scaled, and a missing value or an
    outlier counts as the mean. Rows take effect in blocks of up to 64. With up to
    `n_components` + 64 features the result is exact, and with more it takes memory and time in
    proportion to them.

    Parameters
    ----------
    n_components
        The number of outputs.
    half_life
        The rows after which a row counts half as much. By default nothing is forgotten.
    prefix
        With "p", the outputs are keyed "p0", "p1", ... `+` gives one where keys would clash.

    Examples
    --------
    >>> pca = OnlinePCA(n_components=1)
    >>> for t in range(100):
    ...     pca.learn_one({"a": 3 * t, "b": 4 * t})
    >>> pca.metric.components.round(3)
    array([[0.6, 0.8]])

    """

    __module__ = "streamdml"

    def __init__(
        self, n_components: int = 2, *, half_life: float | None = None, prefix: str | None = None
    ) -> None:
        super().__init__(n_components=n_components, half_life=half_life, prefix=prefix)

    @staticmethod
    def _assemble(options: Options) -> _Scatter:
        require_whole("n_components", options.n_components, 1)
        require_between("n_components", options.n_components, 1, limits.MOST_COMPONENTS)
        return _Scatter(options.n_components, options.half_life)

    @property
    def metric(self) -> Metric:
        """The map so far, as a snapshot."""
        with self._journal.lock:
            core, known = self._core, self._core.features
            features = known.without({n for n, at in known.positions.items() if core.uses[at] < 2})
            places = [known.positions[name] for name in features.names]
            return Metric(
                core.components[:, places],
                np.nan_to_num(core.mean[places]),
                features.names if features.named else None,
                learner=type(self).__name__,
                events=core.rows,
            )
