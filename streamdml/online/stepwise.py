"""The options of the classifiers that have one update rule."""

from streamdml.base.metric import Metric
from streamdml.base.model.events import Forget, Labeled, Triplet
from streamdml.base.model.protocol import Traits
from streamdml.online.classifier import Classifier
from streamdml.online.format import FORMAT


class StepwiseLearner(Classifier):
    """A classifier whose map takes a small step for each piece of evidence."""

    traits = Traits(FORMAT, {Labeled, Triplet, Forget})
    _learns_from = "labels and triplets"
    learning_rate: float

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        learning_rate: float = 0.2,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            learning_rate=learning_rate,
            seed=seed,
        )
