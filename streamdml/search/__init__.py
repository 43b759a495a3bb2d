"""Search that learns from its clicks.

The names exported here are the public interface.
"""

from streamdml.search.query import QueryTransform
from streamdml.search.ranker import FeedbackRanker

__all__ = ["FeedbackRanker", "QueryTransform"]
