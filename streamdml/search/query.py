"""Using a metric with an inner-product index that cannot be rebuilt."""

from typing import Any

import numpy as np

from streamdml.base.features import Features, is_one_point
from streamdml.base.metric import Metric, central_point, features_of
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.search.vectors import checked


class QueryTransform:
    """Map a query so that an inner-product index of untouched vectors finds `metric`'s candidates.

    To rank by distance is to rank by `qᵀMx - ½xᵀMx`. The index cannot hold the second term, so it
    is replaced by its best linear fit `bᵀx`, and the query becomes `Mq - b`. Fetch more than you
    need, and rerank those.

    Parameters
    ----------
    metric
        The index should hold vectors of length 1, and under cosine it must.
    vectors
        The index's vectors, or a sample with several times as many rows as features.

    Attributes
    ----------
    metric
        The one that it was made for. Make a new transform when a ranker serves another.

    Examples
    --------
    >>> from streamdml import Metric
    >>> transform = QueryTransform(Metric([[2, 0], [0, 1]]), [[1, 0], [0, 1], [-1, 0], [0, -1]])
    >>> transform([1, 1]).round(6).tolist()
    [4.0, 1.0]

    """

    _center: Floats | float = 0.0  # A pickle may lack it, and then has it in `_offset`.

    def __init__(self, metric: Metric, vectors: Any) -> None:
        if not isinstance(metric, Metric):
            raise InputError(f"metric must be a Metric, such as ranker.metric, not {brief(metric)}")
        if metric.sparse:
            raise InputError("a sparse metric is not linear, so a query alone cannot apply it")
        if not metric.components.size:
            raise InputError("this metric is still empty: its ranker has served none yet")
        self.metric, features = metric, features_of(metric)
        rows = checked(Features(features.names, named=features.named).rows(vectors), False)
        if len(rows) < 2:
            raise InputError("QueryTransform needs a sample of the index: two vectors at the least")
        if metric.normalize and not np.allclose(np.linalg.norm(rows, axis=1), 1, atol=0.01):
            raise InputError("under cosine, an inner-product index must hold vectors of length 1")
        # About a centre c, b is Mc plus a fit. The ridge must not shrink Mc, which may be large.
        self._center = central_point(rows)
        rows = rows - self._center
        halves = np.square(rows @ metric.components.T).sum(axis=1) / 2
        rows = rows - rows.mean(axis=0)
        gram = rows.T @ rows
        gram += np.diag(1e-6 * gram.diagonal() + (1e-9 * np.median(gram.diagonal()) or 1.0))
        self._offset = np.linalg.solve(gram, rows.T @ (halves - halves.mean()))

    def __call__(self, query: Any) -> Floats:
        """Return what to search the index for: shape (d,) for a query, and (n, d) for a table."""
        L, features = self.metric.components, features_of(self.metric)
        rows = features.row(query) if is_one_point(query) else features.rows(query)
        checked(np.atleast_2d(rows), False)
        transformed: Floats = (rows - self._center) @ L.T @ L - self._offset
        return transformed
