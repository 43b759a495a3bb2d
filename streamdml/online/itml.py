"""Information-theoretic metric learning, online."""

from streamdml.base.model.events import Chunklet, Forget, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Traits
from streamdml.compiled import itml
from streamdml.online.assembly import linear_core
from streamdml.online.core import Core
from streamdml.online.format import FORMAT
from streamdml.online.options import Options
from streamdml.online.stepwise import StepwiseLearner


class OnlineITML(StepwiseLearner):
    """Learn a distance by exact LogDet steps. The one learner that takes every kind of evidence.

    A similar pair that is too far apart is pulled in, and a dissimilar pair that is too close is
    pushed out, each by the smallest change to the metric that the LogDet divergence knows.
    Labels, triplets and chunklets are turned into such pairs.

    Parameters
    ----------
    n_neighbors
        How many rows vote on a prediction, or "auto" to learn how many, and how recent.
    window_size
        How many of the latest labelled rows are kept.
    memory_size
        How many older rows are kept beside those. By default, four windows' worth with "auto", and
        none with a number.
    n_components
        The number of dimensions to map to. By default, one for each feature.
    init
        A `Metric` to start from. By default, Euclidean distance on scaled features.
    learning_rate
        About the share by which one early step changes a squared distance.
    seed
        Makes runs repeatable.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = OnlineITML(seed=0)
    >>> score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    >>> score.get() > 0.92
    True

    References
    ----------
    Jain, Kulis, Dhillon and Grauman (2008). Online metric learning and fast similarity search.

    """

    __module__ = "streamdml"
    traits = Traits(FORMAT, {Labeled, Pair, Triplet, Chunklet, Forget})

    @staticmethod
    def _assemble(options: Options) -> Core:
        return linear_core(options, itml)
