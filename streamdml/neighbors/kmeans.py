"""k-means under a metric."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.base import ClusterMixin
from sklearn.cluster import KMeans

from streamdml.neighbors.base import UnderMetric, means


@dataclass(eq=False, repr=False)
class MetricKMeans(ClusterMixin, UnderMetric):  # type: ignore[misc]
    """k-means by a learned distance, so that a little side information picks the grouping.

    Parameters
    ----------
    metric
        A `Metric`, a solver, or None for Euclidean distance. A solver is fitted to the `y` of
        `fit`. With no `y`, it must have been fitted already, as to pairs.
    n_clusters, n_init, random_state
        As in scikit-learn's `KMeans`.
    unlabeled
        The value in `y` of rows whose class is not known, such as -1.

    Attributes
    ----------
    metric_
        The `Metric` that it measures by, or None for Euclidean distance.
    labels_
        Each row's cluster.
    cluster_centers_
        Each cluster's mean, in raw features.
    inertia_
        The sum of squared distances to those, by the metric.

    """

    metric: Any = None
    _: KW_ONLY
    n_clusters: int = 8
    n_init: int = 10
    unlabeled: Hashable = None
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows. `y` is only for a solver to learn from."""
        rows = self._fit_metric(X, y, self.unlabeled)
        self._clusters = KMeans(self.n_clusters, n_init=self.n_init, random_state=self.random_state)
        self.labels_ = self._clusters.fit_predict(self._map(rows))
        self.inertia_ = self._clusters.inertia_
        self.cluster_centers_ = means(rows, self.labels_, self.n_clusters)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Cluster the rows as `fit` does, and return each one's cluster."""
        return self.fit(X, y).labels_  # scikit-learn's fit_predict would drop y.

    def predict(self, X: Any) -> Any:
        """Return the cluster whose centre is nearest to each row."""
        Z = self._mapped(X)
        return self._clusters.predict(Z)
