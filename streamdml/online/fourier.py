"""An RBF kernel for streams."""

import functools
import hashlib
import secrets
from collections.abc import Hashable

import numpy as np

from streamdml.base.features import Features
from streamdml.base.storage.saved import Array
from streamdml.base.validation.options import require_between, require_whole
from streamdml.base.validation.values import Floats
from streamdml.online.options import Options
from streamdml.online.unsupervised import MapCore, UnsupervisedMap


class _Waves(MapCore):
    """The frequencies of each feature. They follow from the seed, and so are not saved."""

    saved = {"_gamma": float | None, "_seed": int, "_moments": Array(3, None, optional=True)}

    def __init__(self, count: int, gamma: float | None, seed: int | None) -> None:
        self._count, self._gamma = count, gamma
        self._seed = secrets.randbits(48) if seed is None else seed
        # Each feature's count, mean and sum of squared deviations. A given gamma is in raw units.
        self._moments = np.zeros((3, 0)) if gamma is None else None
        self.restored()

    def restored(self) -> None:
        # Each frequency is used twice, a quarter turn apart, which lowers the variance.
        self._frequencies = np.empty((0, (self._count + 1) // 2))
        phases = np.random.default_rng(self._seed).uniform(0, 2 * np.pi, self._frequencies.shape[1])
        self._phases = np.column_stack([phases, phases + np.pi / 2])
        self._frequencies = self._frequencies_of(self.features)

    def learn(self, features: Features, rows: Floats) -> None:
        self.features, self._frequencies = features, self._frequencies_of(features)
        if self._gamma is None and features.width:
            self._gamma = 1 / features.width
        if self._moments is not None:
            self._moments = count, mean, squares = self._moments_of(features)
            for row in rows:  # Welford (1962)
                count += (is_given := ~np.isnan(row))
                deviation = np.where(is_given, row - mean, 0)
                mean += deviation / np.maximum(count, 1)
                squares += deviation**2 * (1 - 1 / np.maximum(count, 1))

    def map(self, features: Features, rows: Floats) -> Floats:
        """Return z = √(2/D) cos(ωᵀx + b), with ω ~ N(0, 2γ I)."""
        gamma = self._gamma or 1 / max(features.width, 1)
        if self._moments is not None:
            count, mean, squares = self._moments_of(features)
            rows = (rows - mean) / np.where(squares > 0, np.sqrt(squares / np.maximum(count, 1)), 1)
        angles = (
            np.sqrt(2 * gamma) * np.where(np.isnan(rows), 0, rows) @ self._frequencies_of(features)
        )
        waves = np.cos(angles[:, :, None] + self._phases).reshape(len(rows), self._phases.size)
        mapped: Floats = np.sqrt(2 / self._count) * waves[:, : self._count]
        return mapped

    def _moments_of(self, features: Features) -> Floats:
        assert self._moments is not None
        return np.hstack([self._moments, np.zeros((3, features.width - self._moments.shape[1]))])

    def _frequencies_of(self, features: Features) -> Floats:
        known, count = self._frequencies.shape
        new = [_drawn(self._seed, _spelled(name), count) for name in features.columns[known:]]
        return np.vstack([self._frequencies, *new]) if new else self._frequencies


class RandomFourierFeatures(UnsupervisedMap[_Waves]):
    """Map points so that dot products approximate `exp(-gamma ‖a - b‖²)` (Rahimi and Recht 2007).

    A linear learner after it learns a curved distance. The kernel is over all features jointly,
    where River's `RBFSampler` maps each alone. The outputs are keyed 0, 1, ...

    Parameters
    ----------
    n_components
        The number of outputs. The kernel's error falls with its square root.
    gamma
        By default the features are standardised, a missing one is its mean, and this is 1 over
        their number in the first point. With a value they keep their units, and missing is 0.
    seed
        With the feature's name, it fixes a feature's frequencies.
    prefix
        With "p", the outputs are keyed "p0", "p1", ... `+` gives one where keys would clash.

    Examples
    --------
    >>> fourier = RandomFourierFeatures(n_components=4000, gamma=0.5, seed=0)
    >>> a, b = fourier.transform_one({"x": 0, "y": 1}), fourier.transform_one({"x": 1, "y": 0})
    >>> round(sum(a[key] * b[key] for key in a), 1)  # exp(-1) is 0.37.
    0.4

    """

    __module__ = "streamdml"

    def __init__(
        self,
        n_components: int = 200,
        *,
        gamma: float | None = None,
        seed: int | None = None,
        prefix: str | None = None,
    ) -> None:
        super().__init__(n_components=n_components, gamma=gamma, seed=seed, prefix=prefix)

    @staticmethod
    def _assemble(options: Options) -> _Waves:
        require_whole("n_components", options.n_components, 1)
        require_between("n_components", options.n_components, 1, 100_000)
        return _Waves(options.n_components, options.gamma, options.seed)


def _spelled(name: Hashable) -> str:
    return repr(name.item() if isinstance(name, np.generic) else name)


@functools.lru_cache(1024)  # for a transformer that is used without ever learning
def _drawn(seed: int, name: str, count: int) -> Floats:
    digest = hashlib.sha256(name.encode()).digest()
    return np.random.default_rng([seed, int.from_bytes(digest[:16])]).standard_normal(count)
