"""A metric as a step in a River pipeline."""

from collections.abc import Hashable, Iterator
from typing import Any, cast

import numpy as np
from river import base

from streamdml.base.features import Point
from streamdml.base.metric import Metric
from streamdml.base.model.events import Labeled
from streamdml.base.model.protocol import Model
from streamdml.base.validation import evidence, frames
from streamdml.base.validation.values import is_missing
from streamdml.errors import InputError, brief
from streamdml.online.options import checked
from streamdml.online.union import NumberedOutputs
from streamdml.online.unsupervised import keyed, output_names


# With fewer bases or another order, River's Pipeline trains the next step on unmapped features.
class MetricTransformer(
    base.MiniBatchSupervisedTransformer, base.SupervisedTransformer, NumberedOutputs
):
    """Map features so that Euclidean distance between them is the learned distance.

    The outputs are keyed 0, 1, ... Do not follow a learner with River's k-NN, whose stored points
    go stale as the metric moves: each learner is a k-NN classifier itself. A row with no label
    (None or NaN) is mapped, but not learned from.

    Parameters
    ----------
    learner
        An online learner, which learns from the pipeline's labels, or a `Metric`, which is frozen.
    prefix
        With "p", the outputs are keyed "p0", "p1", ... `+` gives one where keys would clash.

    Examples
    --------
    >>> from river import datasets, evaluate, linear_model, metrics
    >>> from streamdml import OnlineRCA
    >>> model = MetricTransformer(OnlineRCA()) | linear_model.SoftmaxRegression()
    >>> score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    >>> score.get() > 0.84
    True

    """

    __module__ = "streamdml"

    def __init__(self, learner: Any, *, prefix: str | None = None) -> None:
        is_learner = isinstance(learner, Model) and Labeled in learner.traits.takes
        if not (is_learner or isinstance(learner, Metric)):
            raise InputError(f"expected an online learner or a Metric, not {brief(learner)}")
        self.learner: Any = learner
        self.prefix = checked("prefix", prefix)

    @property
    def metric(self) -> Metric:
        """The frozen metric, or a snapshot of the learner's."""
        return cast(Metric, getattr(self.learner, "metric", self.learner))

    def learn_one(self, x: Point, y: Any = None, w: float = 1.0) -> None:
        """Teach the learner a point, if it has a label. A frozen metric passes it over."""
        if not isinstance(self.learner, Metric) and (y := _label_or_none(y)) is not None:
            self.learner.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0) -> None:
        """Teach the learner each labelled row in turn. A frozen metric passes them over."""
        if isinstance(self.learner, Metric) or is_missing(y):
            return
        y = evidence.column(y, "y")
        y = evidence.each(y, len(y), _label_or_none, "y")
        if None in y:
            known = next((label for label in y if label is not None), None)
            if known is None:
                return
            # A weight of 0 leaves a row out, and errors still name the caller's row numbers.
            weights = evidence.each_or_all(w, len(y), evidence.checked_weight, "w")
            w = [0.0 if label is None else each for label, each in zip(y, weights, strict=True)]
            y = [known if label is None else label for label in y]
        self.learner.learn_many(X, y, w)

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return the mapped point, keyed 0, 1, ..., after any `prefix`."""
        if isinstance(self.learner, Metric):
            return keyed(self.learner.transform([x])[0].tolist(), self.prefix)
        mapped: dict[Any, float] = self.learner.transform_one(x)
        return mapped if self.prefix is None else keyed(list(mapped.values()), self.prefix)

    def transform_many(self, X: Any) -> Any:
        """Map each row: to a frame for a frame, and else an array."""
        if isinstance(self.learner, Metric):
            mapped = self.learner.transform(X)
        else:
            mapped = self.learner.transform_many(X)
            if self.prefix is None:
                return mapped
            mapped = np.asarray(mapped)
        return frames.table_like(X, mapped, output_names(mapped.shape[-1], self.prefix))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"learner": Metric([[1.0]])}


def _label_or_none(label: Any) -> Hashable | None:
    label = evidence.unwrapped(label, "label")
    return None if is_missing(label) else evidence.checked_label(label)
