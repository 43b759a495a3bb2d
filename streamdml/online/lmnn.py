"""Large-margin nearest neighbour, online."""

from streamdml.compiled import lmnn
from streamdml.online.assembly import linear_core
from streamdml.online.core import Core
from streamdml.online.options import Options
from streamdml.online.stepwise import StepwiseLearner


class OnlineLMNN(StepwiseLearner):
    """Learn a distance that keeps other classes a margin away from each point's neighbours.

    Each row pulls in its three nearest of the same class, and pushes out the nearest rows of
    other classes that come within the margin.

    It learns from labels and from triplets.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, init, learning_rate, seed
        As for `OnlineITML`.

    Examples
    --------
    >>> model = OnlineLMNN(seed=0)
    >>> for size in range(1, 40):
    ...     model.learn_one({"size": size, "noise": size * 7 % 11}, "big" if size > 20 else "small")
    >>> model.predict_one({"size": 30, "noise": 3})
    'big'

    References
    ----------
    Weinberger and Saul (2009). Distance metric learning for large margin nearest neighbor
    classification.

    """

    __module__ = "streamdml"

    @staticmethod
    def _assemble(options: Options) -> Core:
        return linear_core(options, lmnn)
