"""Neighbourhood components analysis, online."""

from streamdml.compiled import nca
from streamdml.online.assembly import linear_core
from streamdml.online.core import Core
from streamdml.online.options import Options
from streamdml.online.stepwise import StepwiseLearner


class OnlineNCA(StepwiseLearner):
    """Learn a distance under which a neighbour picked at random has the right class.

    Each row picks among its nearest rows by a softmax over their distances, and the step raises
    the chance that it picks its own class.

    It learns from labels and from triplets.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, init, learning_rate, seed
        As for `OnlineITML`.

    Examples
    --------
    >>> from river import datasets
    >>> model = OnlineNCA(n_components=2, seed=0)
    >>> for x, y in datasets.ImageSegments().take(500):
    ...     model.learn_one(x, y)
    >>> model.metric
    Metric(18 features -> 2 dimensions, OnlineNCA, 500 events)

    References
    ----------
    Goldberger, Roweis, Hinton and Salakhutdinov (2004). Neighbourhood components analysis.

    """

    __module__ = "streamdml"

    @staticmethod
    def _assemble(options: Options) -> Core:
        return linear_core(options, nca)
