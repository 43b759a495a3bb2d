"""Estimating from a log of searches what a `HybridRanker` would gain.

The names exported here are public, and the modules that they come from are not.
"""

from streamdml.evaluation.log import evaluate
from streamdml.evaluation.result import Evaluation, Lift

__all__ = ["Evaluation", "Lift", "evaluate"]
