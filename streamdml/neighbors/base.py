"""The base of estimators that work on rows mapped by a metric, given or learned."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from streamdml.base.metric import Metric, central_point, features_of
from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.errors import InputError, brief


class UnderMetric(BaseEstimator):  # type: ignore[misc]
    """An estimator that maps its rows by `metric`: a `Metric`, a solver or None."""

    metric: Any
    _origin: Floats | None = None  # A pickle may lack it, and then has rows about the centre.

    def _fit_metric(self, X: Any, y: Any, unlabeled: Hashable = None) -> Floats:
        """Set `metric_`, and return the checked rows."""
        rows, given = checks.table(self, X, reset=True), self.metric
        checks.options(self, rows.shape[1])
        if given is None or isinstance(given, Metric):
            self.metric_ = given
        elif not hasattr(given, "fit"):
            raise InputError(f"metric must be a Metric, a solver or None, not {brief(given)}")
        elif y is not None:
            self.metric_ = _solved(clone(given), X, checks.plain_keys(y, "label"), unlabeled)
        elif hasattr(given, "metric_"):
            self.metric_ = given.metric_
        else:
            raise InputError(f"{type(given).__name__} needs y to learn from, or to be fitted first")
        self._columns = self._columns_of_metric()
        # scikit-learn expands ‖a - b‖², which loses all precision far from the origin.
        self._origin = central_point(self._read(rows))
        return rows

    def _mapped(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._map(checks.table(self, X, reset=False))

    def _map(self, rows: Floats) -> Floats:
        rows, metric = self._read(rows), self.metric_
        if metric is None:
            return rows if self._origin is None else rows - self._origin
        if metric.sparse:
            return metric.transform(rows)
        origin = metric.center if self._origin is None else self._origin
        mapped: Floats = (rows - origin) @ metric.components.T
        return mapped

    def _read(self, rows: Floats) -> Floats:
        """Return the rows as the metric reads them: its columns, normalised if it does that."""
        if self.metric_ is None:
            return rows
        return features_of(self.metric_).rows(rows[:, self._columns])

    def _columns_of_metric(self) -> list[int] | slice:
        wanted = self.metric_ and self.metric_.feature_names
        if not (wanted and (names := checks.feature_names(self))):
            return slice(None)
        places = {name: place for place, name in enumerate(names)}
        if missing := [name for name in wanted if name not in places]:
            raise InputError(f"the metric's features {brief(missing)} are not among the columns")
        return [places[name] for name in wanted]


def _solved(solver: Any, X: Any, y: Any, unlabeled: Hashable) -> Metric:
    if unlabeled is not None and "unlabeled" in solver.get_params():
        solver.set_params(unlabeled=unlabeled)
    elif unlabeled is not None:
        known = labelled_rows(y, unlabeled)
        X, y = frames.take_rows(X, known), frames.take_rows(y, known)
    metric = getattr(solver.fit(X, y), "metric_", None)
    if not isinstance(metric, Metric):
        raise InputError(f"{type(solver).__name__} ends in no Metric: put it in a Pipeline instead")
    return metric


def labelled_rows(y: Any, unlabeled: Hashable) -> NDArray[np.intp]:
    known = np.flatnonzero([not checks.means_none(label, unlabeled) for label in frames.to_list(y)])
    if not len(known):
        raise InputError("every row is unlabeled")
    return known


def checked_classes(classifier: Any, y: Any) -> NDArray[Any]:
    checks.require_target(classifier, y)
    y = checks.plain_keys(y, "label")
    with checks.as_input_errors():
        labels: NDArray[Any] = column_or_1d(y, warn=True)
        checks.require_present(labels)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    return labels


def means(rows: Floats, parts: Any, count: int) -> Floats:
    """Return each part's mean. A part with no row gets the mean of all."""
    return np.array([rows[parts == n if n in parts else ...].mean(axis=0) for n in range(count)])
