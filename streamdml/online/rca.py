"""Relevant component analysis, online."""

from streamdml.base.metric import Metric
from streamdml.base.model.events import Chunklet, Forget, Labeled, Pair
from streamdml.base.model.protocol import Merger, Traits
from streamdml.online.assembly import dense_core
from streamdml.online.classifier import Classifier
from streamdml.online.core import Core
from streamdml.online.embedding.rca import RCAEmbedding
from streamdml.online.format import FORMAT
from streamdml.online.group.rca import RCAMerger
from streamdml.online.options import Options


class OnlineRCA(Classifier):
    """Learn a distance that plays down the ways in which similar points differ.

    The metric is the inverse of the covariance within chunklets. A class is one chunklet, and so
    is a similar pair. There is no step size to choose.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, seed
        As for `OnlineITML`.
    init
        A `Metric` to start from. It gives way to the closed form after ten points a feature.
    forgetting
        The share of its weight that each point loses with every later one. With 0.001 the metric
        reflects about the last thousand points. By default nothing is forgotten.
    ridge
        The share of each feature's variance that is added to the covariance.

    Examples
    --------
    >>> model = OnlineRCA()
    >>> for person in range(50):
    ...     model.learn_chunklet([{"height": 150 + person, "light": lux} for lux in (1, 5, 9)])
    >>> model.predict_pair({"height": 170, "light": 2}, {"height": 170, "light": 8}) > 0.5
    True
    >>> model.predict_pair({"height": 160, "light": 5}, {"height": 190, "light": 5}) > 0.5
    False

    References
    ----------
    Bar-Hillel, Hertz, Shental and Weinshall (2003). Learning distance functions using equivalence
    relations.

    """

    __module__ = "streamdml"
    traits = Traits(FORMAT, {Labeled, Pair, Chunklet, Forget})
    _learns_from = "labels, similar pairs and chunklets"

    forgetting: float
    ridge: float

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        forgetting: float = 0.0,
        ridge: float = 0.05,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            forgetting=forgetting,
            ridge=ridge,
            seed=seed,
        )

    @staticmethod
    def _assemble(options: Options) -> Core:
        details = (
            options.n_components,
            options.init,
            options.forgetting,
            options.ridge,
            options.seed,
        )
        return dense_core(options, lambda index, _: RCAEmbedding(index, *details))

    def merger(self) -> Merger:
        return RCAMerger(self._journal)
