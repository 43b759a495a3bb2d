"""Search that learns from its clicks.

The names exported here are public, and the modules that they come from are not.
"""

from streamdml.base import moved as _moved
from streamdml.search.presets import FeedbackRanker, HybridRanker
from streamdml.search.query import QueryTransform

__all__ = ["FeedbackRanker", "HybridRanker", "QueryTransform"]

_moved.pickle_as_exported(globals())
