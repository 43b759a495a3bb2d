"""Discriminant adaptive nearest neighbours over a stream's window."""

from typing import Any

import numpy as np
from river import base

from streamdml.base.features import Features, Point
from streamdml.base.linalg import lengths
from streamdml.base.validation import evidence, options
from streamdml.base.validation.values import Floats
from streamdml.compiled import dann
from streamdml.compiled.layout import Singles
from streamdml.errors import InputError
from streamdml.online.window import Window

MOST_FEATURES = 512


class OnlineDANN(base.Classifier):
    """A River k-NN classifier with a metric for each query (Hastie and Tibshirani 1996).

    A local LDA on the window stretches each query's neighbourhood along the class boundary. It
    scales features itself, and a missing one counts as its mean. It has no `Metric`.

    Parameters
    ----------
    n_neighbors, window_size
        The rows that vote, and the recent rows that are kept.
    neighborhood_size, epsilon, shrinkage, diagonal
        As for `streamdml.neighbors.DANN`.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> rows = datasets.ImageSegments()
    >>> evaluate.progressive_val_score(rows, OnlineDANN(), metrics.Accuracy()).get() > 0.92
    True

    """

    __module__ = "streamdml"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        window_size: int = 1000,
        neighborhood_size: int | None = None,
        epsilon: float = 1.0,
        shrinkage: float | None = None,
        diagonal: bool = False,
    ) -> None:
        options.require_whole("n_neighbors", n_neighbors, 1)
        options.require_whole("window_size", window_size, 1)
        if neighborhood_size is not None:
            options.require_whole("neighborhood_size", neighborhood_size, 2)
        options.require_between("epsilon", epsilon, 1e-6, 1e12)
        if shrinkage is not None:
            options.require_between("shrinkage", shrinkage, 0, 1)
        self.n_neighbors, self.window_size = int(n_neighbors), int(window_size)
        self.neighborhood_size, self.epsilon = neighborhood_size, epsilon
        self.shrinkage, self.diagonal = shrinkage, diagonal

        self._features, self._window = Features(), Window(self.window_size)
        self._seen = self._rescale_at = 0
        self._raw, self._codes = np.empty((0, 0)), np.empty(0, np.int64)
        self._center = self._scales = np.empty(0)
        self._rescale()

    def learn_one(self, x: Point, y: Any) -> None:
        """Keep a labelled point. One that is refused leaves the model as it was."""
        y, features = evidence.checked_label(y), self._features
        row = features.complete_row(x)
        if row is None:
            features = self._features_with(x)
            row = features.row(x)
        slot, (capacity, width) = self._seen % self.window_size, self._raw.shape
        if slot == capacity or features.width > width:
            more = min(capacity + 64, self.window_size - capacity) if slot == capacity else 0
            padding = [(0, more), (0, features.width - width)]
            self._raw = np.pad(self._raw, padding, constant_values=np.nan)
            self._codes, self._rescale_at = np.pad(self._codes, (0, more)), 0
        self._raw[slot], self._codes[slot] = row, self._window.code(y)
        self._features, self._seen = features, self._seen + 1
        if self._seen >= self._rescale_at:
            self._rescale()
        else:
            self._points[slot] = self._columns[:, slot] = self._scaled(row)

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's share of the votes, in which a nearer row counts for more."""
        features, labels = self._features, self._window.labels
        row = (features if features.width else self._features_with(x)).row(x)
        filled = min(self._seen, self.window_size)
        if features.width:
            rows = dann.Stored(self._points, self._columns, self._codes, filled, len(labels))
            rule = dann.rule(
                filled, self.neighborhood_size, self.epsilon, self.shrinkage, self.diagonal
            )
            slots = dann.neighbors(rows, self._scaled(row)[None], rule, self.n_neighbors)[0]
        else:
            slots = np.arange(filled)
        votes = np.bincount(self._codes[slots], np.arange(1, len(slots) + 1) ** -0.5, len(labels))
        return dict(zip(labels, (votes / (votes.sum() or 1)).tolist(), strict=True))

    @property
    def _multiclass(self) -> bool:
        return True

    def _features_with(self, x: Point) -> Features:
        features = self._features.including([x])
        if features.width > MOST_FEATURES:
            raise InputError(
                f"{features.width:,} features are over OnlineDANN's limit of {MOST_FEATURES}, as a "
                "query costs their cube: map them to fewer first"
            )
        return features

    def _rescale(self) -> None:
        """Standardise by the window, as `batch.Space` does: pairs of equal values do not count."""
        rows = self._raw[: self._seen]
        if rows.size:
            counts = np.maximum((~np.isnan(rows)).sum(axis=0), 1)
            # Taken from a value of the column's own, a constant column's mean is exact.
            least = np.nan_to_num(np.fmin.reduce(rows, axis=0))
            self._center = least + np.nansum(rows - least, axis=0) / counts
            offsets = np.nan_to_num(rows - self._center)
            spreads = lengths(offsets) / np.sqrt(counts)
            usual = np.mean(offsets == np.median(offsets, axis=0), axis=0)
            varies = (spreads > 1e-15 * np.abs(self._center) + 1e-150) & (usual < 1)
            self._scales = np.where(varies, spreads, np.inf) / np.sqrt(1 - (usual * varies) ** 2)
        self._points = self._scaled(self._raw)
        self._columns = self._points.T.copy()
        self._rescale_at = self._seen + min(self._seen, self.window_size) // 4 + 1

    def _scaled(self, rows: Floats) -> Singles:
        scaled = dann.singles((rows - self._center) / self._scales)
        scaled[np.isnan(scaled)] = 0
        return scaled
