"""A metric as a step in a River pipeline."""

from collections.abc import Iterator
from typing import Any

from river import base

from streamdml.errors import InputError, brief
from streamdml.features import Point
from streamdml.metric import Metric
from streamdml.online.base import OnlineLearner
from streamdml.validation import frames


# With fewer bases or another order, River's Pipeline trains the next step on unmapped features.
class MetricTransformer(
    base.MiniBatchSupervisedTransformer, base.SupervisedTransformer, base.MiniBatchTransformer
):
    """Map features so that Euclidean distance between them is the learned distance.

    The outputs are keyed 0, 1, ... Do not follow a learner with River's k-NN, whose stored points
    go stale as the metric moves: each learner is a k-NN classifier itself.

    Parameters
    ----------
    learner
        An online learner, which learns from the pipeline's labels, or a `Metric`, which is frozen.

    Examples
    --------
    >>> from river import datasets, evaluate, linear_model, metrics
    >>> from streamdml import OnlineRCA
    >>> model = MetricTransformer(OnlineRCA()) | linear_model.SoftmaxRegression()
    >>> score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    >>> score.get() > 0.84
    True

    """

    def __init__(self, learner: OnlineLearner | Metric) -> None:
        if not isinstance(learner, OnlineLearner | Metric):
            raise InputError(f"expected an online learner or a Metric, not {brief(learner)}")
        self.learner = learner

    @property
    def metric(self) -> Metric:
        """The frozen metric, or a snapshot of the learner's."""
        return self.learner if isinstance(self.learner, Metric) else self.learner.metric

    def learn_one(self, x: Point, y: Any = None, w: float = 1.0) -> None:
        """Teach the learner a labelled point. A frozen metric passes it over."""
        if not isinstance(self.learner, Metric):
            self.learner.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0) -> None:
        """Teach the learner each row in turn. A frozen metric passes them over."""
        if not isinstance(self.learner, Metric):
            self.learner.learn_many(X, y, w)

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return the mapped point, keyed 0, 1, ..."""
        if isinstance(self.learner, Metric):
            return dict(enumerate(self.learner.transform([x])[0].tolist()))
        return self.learner.transform_one(x)

    def transform_many(self, X: Any) -> Any:
        """Map each row: to a frame for a frame, and else an array."""
        if isinstance(self.learner, Metric):
            mapped = self.learner.transform(X)
            return frames.table_like(X, mapped, range(mapped.shape[-1]))
        return self.learner.transform_many(X)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from streamdml.online.nca import OnlineNCA

        yield {"learner": OnlineNCA()}
