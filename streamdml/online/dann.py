"""Discriminant adaptive nearest neighbours over a stream's window."""

from functools import partial
from typing import Any, cast

from river import base

from streamdml.base.features import Point
from streamdml.base.validation import evidence
from streamdml.base.validation.options import require_whole
from streamdml.compiled import dann, lmnn
from streamdml.errors import InputError
from streamdml.online.assembly import linear_core
from streamdml.online.core import Core
from streamdml.online.estimator import JournaledEstimator
from streamdml.online.format import FORMAT
from streamdml.online.head.local import LocalHead
from streamdml.online.migrations.pickles import dann_pickle
from streamdml.online.options import Options
from streamdml.online.schema.dense import DenseSchema

MOST_FEATURES = 512


class OnlineDANN(JournaledEstimator[Core], base.Classifier):
    """A River k-NN classifier with a metric for each query (Hastie and Tibshirani 1996).

    A local LDA on the window stretches each query's neighbourhood along the class boundary. It
    scales features itself, and a missing one counts as its mean. It has no `Metric`.

    Parameters
    ----------
    n_neighbors, window_size
        The rows that vote, and the recent rows that are kept.
    neighborhood_size, epsilon, shrinkage, diagonal
        As for `streamdml.neighbors.DANN`.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> rows = datasets.ImageSegments()
    >>> evaluate.progressive_val_score(rows, OnlineDANN(), metrics.Accuracy()).get() > 0.92
    True

    """

    __module__ = "streamdml"
    _format = FORMAT

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        window_size: int = 1000,
        neighborhood_size: int | None = None,
        epsilon: float = 1.0,
        shrinkage: float | None = None,
        diagonal: bool = False,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            neighborhood_size=neighborhood_size,
            epsilon=epsilon,
            shrinkage=shrinkage,
            diagonal=diagonal,
        )

    @staticmethod
    def _assemble(options: Options) -> Core:
        require_whole("n_neighbors", options.n_neighbors, 1)
        only_scales = {"n_components": None, "init": None, "learning_rate": 0.0, "seed": 0}
        core = linear_core(Options(**vars(options), **only_scales, memory_size=0), lmnn, LocalHead)
        shape = {name: getattr(options, name) for name in ("epsilon", "shrinkage", "diagonal")}
        cast(LocalHead, core.head).rule = partial(
            dann.rule, size=options.neighborhood_size, **shape
        )
        return core

    def learn_one(self, x: Point, y: Any) -> None:
        """Keep a labelled point. One that is refused leaves the model as it was."""
        with self._journal.lock:
            core, y = self._core, evidence.checked_label(y)
            core.head.require_room([y])
            (row,), plan = core.schema.read_event([x], core.events)
            if plan is not None:
                _check_width((plan.features or core.schema.features).width)
                self._journal.apply(Core.admit, plan, 1, core.index.next_digest(None))
            self._journal.apply(Core.learn_row, bytes(row), y, 1.0, None)

    def predict_proba_one(self, x: Point, **kwargs: Any) -> dict[Any, float]:
        """Return each label's share of the votes, in which a nearer row counts for more."""
        with self._journal.lock:
            schema, head = cast(DenseSchema, self._core.schema), cast(LocalHead, self._core.head)
            _check_width(schema.features.width or schema.features_with([x]).width)
            shares = head.point_probabilities(*self._core.ask_point(x))
            return dict(zip(head.labels, shares, strict=True))

    @property
    def _multiclass(self) -> bool:
        return True

    def __setstate__(self, pickled: Any) -> None:
        super().__setstate__(dann_pickle(pickled, self._assemble, FORMAT))


def _check_width(width: int) -> None:
    if width > MOST_FEATURES:
        raise InputError(
            f"{width:,} features are over OnlineDANN's limit of {MOST_FEATURES}, as a query costs "
            "their cube: map them to fewer first"
        )
