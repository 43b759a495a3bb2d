"""Learn from Kafka topics, publish the metric, and follow what is published.

The names exported here are the public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdml.kafka.consumer import consume
    from streamdml.kafka.history import History
    from streamdml.kafka.producer import produce
    from streamdml.kafka.subscriber import MetricSubscriber

__all__ = ["History", "MetricSubscriber", "consume", "produce"]

# Imported on first use: only `consume` needs River and numba.
_MODULES = {
    "History": "kafka.history",
    "MetricSubscriber": "kafka.subscriber",
    "consume": "kafka.consumer",
    "produce": "kafka.producer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'streamdml.kafka' has no attribute {name!r}")
        return getattr(import_module(f"streamdml.{_MODULES[name]}"), name)
