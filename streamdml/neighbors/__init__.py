"""Classifying and clustering under a metric.

The names exported here are the public interface.
"""

from streamdml.neighbors.kmeans import MetricKMeans
from streamdml.neighbors.knn import MetricKNN

__all__ = ["MetricKMeans", "MetricKNN"]
