"""The scikit-learn interface of every batch map, and the base of solvers that learn a `Metric`."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.validation.values import Floats, is_sparse
from streamdml.batch import checks
from streamdml.batch.categories import EncodedFrame
from streamdml.batch.evidence import Evidence
from streamdml.batch.sampling import without_repeats
from streamdml.batch.space import Space, SparseSpace
from streamdml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class Map(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer that learns from `Evidence`. A subclass's fields are options."""

    # Of: labels, similar pairs, dissimilar pairs, distances, triplets, chunklets, unlabeled points,
    # and a regression's targets.
    _takes: ClassVar[tuple[str, ...]] = ("labels",)
    _is_supervised: ClassVar[bool] = True
    _encoded_frame: ClassVar[EncodedFrame]  # It is set only by a fit on a frame with categories.

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from rows and their classes, or for `MLKR` their numbers."""
        if takes_targets(self):
            return self._fit(checks.targeted(self, X, y))
        points, labels = checks.labeled(self, X, y, getattr(self, "unlabeled", None))
        return self._fit(Evidence(points, labels=labels))

    def transform(self, X: Any) -> Floats:
        """Map rows to the space in which Euclidean distance is the learned distance."""
        check_is_fitted(self)
        return self._map(checks.table(self, X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._is_supervised
        return tags

    def _fit(self, evidence: Evidence) -> Self:
        raise NotImplementedError

    def _map(self, points: Floats) -> Floats:
        raise NotImplementedError


AnyMap = TypeVar("AnyMap", bound=Map)

# These are functions, as a method without an underscore would be public.


def evidence_kinds(estimator: Any) -> tuple[str, ...]:
    """Return the kinds of evidence that an estimator takes. All but a `Map` take labels alone."""
    return getattr(estimator, "_takes", Map._takes)


def takes_targets(estimator: Any) -> bool:
    return "targets" in evidence_kinds(estimator)


def is_supervised(estimator: Any) -> bool:
    return getattr(estimator, "_is_supervised", True)


def fit_evidence(estimator: AnyMap, evidence: Evidence, names: list[str] | None = None) -> AnyMap:
    """Fit to evidence that has been checked already, of kinds that the estimator takes."""
    if estimator._is_supervised and not evidence.size:
        raise InputError("every row is unlabeled")
    estimator.__dict__.pop("_encoded_frame", None)
    estimator.n_features_in_ = evidence.points.shape[1]
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
    return estimator._fit(evidence if estimator._is_supervised else Evidence(evidence.points))


def map_points(estimator: Map, points: Floats) -> Floats:
    """Map rows that have been checked already."""
    return estimator._map(points)


class Unsupervised(Map):
    """A `Map` that ignores labels."""

    _takes = ("labels", "unlabeled points")
    _is_supervised = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from rows alone. `y` is ignored."""
        return self._fit(Evidence(checks.table(self, X, reset=True)))


@dataclass(kw_only=True, eq=False, repr=False)
class Solver(Map):
    """A scikit-learn transformer that learns a `Metric`.

    Parameters
    ----------
    standardize
        Scale each feature first, so that units do not matter. Turn it off where features have
        one unit and their sizes mean something, as pixels do.

    Attributes
    ----------
    metric_
        The result: a `Metric` on the raw features.
    components_
        Its `L`, of shape (k, d).

    """

    standardize: bool = True

    _uses_neighbors: ClassVar[bool] = False
    _takes_sparse: ClassVar[bool] = False  # with `n_components`

    @property
    def components_(self) -> Floats:
        """The matrix `L`, of shape (k, d), on the raw features."""
        check_is_fitted(self)
        return self.metric_.components

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = (
            self._takes_sparse and self.get_params()["n_components"] is not None
        )
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "metric_")

    def _map(self, points: Floats) -> Floats:
        return self.metric_.transform(points)

    def _fit(self, evidence: Evidence) -> Self:
        if hasattr(self, "metric_"):
            delattr(self, "metric_")  # It may not match the features that were just recorded.
        checks.options(self, evidence.points.shape[1])
        checks.classes(evidence)
        if is_sparse(evidence.points):
            space: Space = SparseSpace(evidence.points, self.get_params()["n_components"])
            evidence = dataclasses.replace(evidence, points=space.points)
        else:
            space = Space(
                evidence.points, standardize=self.standardize, reduce=self._mixes_features
            )
        labels = without_repeats(evidence) if self._uses_neighbors else evidence.labels
        L = self._solve(dataclasses.replace(evidence, points=space.points, labels=labels), space)
        # Where the data has too few directions, the width that was asked for still holds.
        missing = max((getattr(self, "n_components", None) or 0) - len(L), 0)
        self.metric_ = Metric(
            np.pad(space.outward(L), [(0, missing), (0, 0)]),
            Features(self._feature_names).published_center(space.center)
            if self._feature_names
            else space.center,
            self._feature_names,
            feature_scales=space.spreads,
            learner=type(self).__name__,
            events=evidence.size or len(evidence.points),
        )
        return self

    def _solve(self, evidence: Evidence, space: Space) -> Floats:
        """Return `L` for the points of `evidence`, which are those of `space`."""
        raise NotImplementedError

    @property
    def _mixes_features(self) -> bool:
        """Whether the features may be rotated without changing what the method finds."""
        return True

    @property
    def _feature_names(self) -> list[str] | None:
        return checks.feature_names(self)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class FromPairs(Solver):
    """A `Solver` that also learns from similar and dissimilar pairs."""

    def fit_pairs(self, A: Any, B: Any, similar: Any) -> Self:
        """Learn from pairs: row i of `A` is like row i of `B` where `similar[i]` is true."""
        return self._fit(checks.pairs(self, A, B, similar, None))


class FromTriplets(Solver):
    """A `Solver` that also learns from triplets."""

    def fit_triplets(self, anchors: Any, near: Any, far: Any) -> Self:
        """Learn from triplets: each anchor should be nearer to its `near` than to its `far`."""
        points, triplets = checks.tuples(self, anchors, near, far)
        return self._fit(Evidence(points, triplets=triplets))
