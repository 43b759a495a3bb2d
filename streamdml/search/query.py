"""Using a metric with an inner-product index that cannot be rebuilt."""

from typing import Any

import numpy as np

from streamdml.errors import InputError
from streamdml.metric import Metric
from streamdml.values import Floats


class QueryTransform:
    """Map a query so that an inner-product index of untouched vectors finds `metric`'s candidates.

    To rank by distance is to rank by `qᵀMx - ½xᵀMx`. The index cannot hold the second term, so it
    is replaced by its best linear fit `bᵀx`, and the query becomes `Mq - b`. Fetch more than you
    need, and rerank those.

    Parameters
    ----------
    metric
        The index should hold vectors of length 1. With others the fit is poor.
    vectors
        The index's vectors, or a sample with several times as many rows as features.

    Examples
    --------
    >>> transform = QueryTransform(Metric([[2, 0], [0, 1]]), [[1, 0], [0, 1], [-1, 0], [0, -1]])
    >>> transform([1, 1]).round(6).tolist()
    [4.0, 1.0]

    """

    def __init__(self, metric: Metric, vectors: Any) -> None:
        rows = np.atleast_2d(metric._read(vectors))
        if len(rows) < 2:
            raise InputError("QueryTransform needs a sample of the index's vectors")
        halves = np.square(rows @ metric.components.T).sum(axis=1) / 2
        rows = rows - rows.mean(axis=0)
        gram = rows.T @ rows
        gram += np.diag(1e-6 * gram.diagonal() + (1e-9 * np.median(gram.diagonal()) or 1.0))
        self.metric, self._offset = metric, np.linalg.solve(gram, rows.T @ (halves - halves.mean()))

    def __call__(self, query: Any) -> Floats:
        """Return shape (d,) for a query, and (n, d) for a table of them."""
        L = self.metric.components
        transformed: Floats = self.metric._read(query) @ L.T @ L - self._offset
        return transformed
