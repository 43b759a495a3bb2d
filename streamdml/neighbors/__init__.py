"""Classification and clustering under a global metric, or under a locally adaptive one.

The names exported here are public, and the modules that they come from are not.
"""

from streamdml.base import moved as _moved
from streamdml.neighbors.dann import DANN
from streamdml.neighbors.flexible import FlexibleKNN
from streamdml.neighbors.kmeans import MetricKMeans
from streamdml.neighbors.knn import MetricKNN
from streamdml.neighbors.multimetric import MultiMetricLMNN
from streamdml.neighbors.svm import SVMWeightedKNN

__all__ = ["DANN", "FlexibleKNN", "MetricKMeans", "MetricKNN", "MultiMetricLMNN", "SVMWeightedKNN"]

_moved.pickle_as_exported(globals())
