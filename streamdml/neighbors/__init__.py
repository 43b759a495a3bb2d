"""Classifying and clustering under a metric, or under one that differs from place to place.

The names exported here are public, and the modules that they come from are not.
"""

from streamdml.neighbors.dann import DANN
from streamdml.neighbors.flexible import FlexibleKNN
from streamdml.neighbors.kmeans import MetricKMeans
from streamdml.neighbors.knn import MetricKNN
from streamdml.neighbors.multimetric import MultiMetricLMNN
from streamdml.neighbors.svm import SVMWeightedKNN

__all__ = ["DANN", "FlexibleKNN", "MetricKMeans", "MetricKNN", "MultiMetricLMNN", "SVMWeightedKNN"]
