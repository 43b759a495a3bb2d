"""Learn a distance from a stream of labels, pairs, triplets and groups.

The names exported here are public, and the modules that they come from are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamdml.base import moved as _moved
from streamdml.errors import FormatError, InputError, StreamError

if TYPE_CHECKING:
    from streamdml.base.metric import Metric
    from streamdml.online.auto import AutoMetric
    from streamdml.online.dann import OnlineDANN
    from streamdml.online.fourier import RandomFourierFeatures
    from streamdml.online.itml import OnlineITML
    from streamdml.online.lmnn import OnlineLMNN
    from streamdml.online.nca import OnlineNCA
    from streamdml.online.pca import OnlinePCA
    from streamdml.online.rca import OnlineRCA
    from streamdml.online.regressor import MetricRegressor
    from streamdml.online.sparse_metric import SparseMetric
    from streamdml.online.transformer import MetricTransformer

__all__ = [
    "AutoMetric",
    "FormatError",
    "InputError",
    "Metric",
    "MetricRegressor",
    "MetricTransformer",
    "OnlineDANN",
    "OnlineITML",
    "OnlineLMNN",
    "OnlineNCA",
    "OnlinePCA",
    "OnlineRCA",
    "RandomFourierFeatures",
    "SparseMetric",
    "StreamError",
]

_moved.install()

# Imported on first use: a service that only applies a Metric never pays for River and numba.
_MODULES = {
    "AutoMetric": "online.auto",
    "Metric": "base.metric",
    "MetricRegressor": "online.regressor",
    "MetricTransformer": "online.transformer",
    "OnlineDANN": "online.dann",
    "OnlineITML": "online.itml",
    "OnlineLMNN": "online.lmnn",
    "OnlineNCA": "online.nca",
    "OnlinePCA": "online.pca",
    "OnlineRCA": "online.rca",
    "RandomFourierFeatures": "online.fourier",
    "SparseMetric": "online.sparse_metric",
}

if not TYPE_CHECKING:  # A type checker would take it to allow any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'streamdml' has no attribute {name!r}")
        return getattr(import_module(f"streamdml.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
