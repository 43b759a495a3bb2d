"""Classifying and clustering under a metric."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from streamdml import InputError, Metric
from streamdml.batch import LDA, MMC, RCA
from streamdml.neighbors import MetricKMeans, MetricKNN
from tests.helpers import blobs

X, Y = blobs(400, noise=1)
METRIC = Metric([[0.1, 1, 0], [0, 1, 2]], feature_names=["a", "b", "c"])


def test_knn_is_scikit_learns_under_that_distance_with_columns_matched_by_name():
    peer = KNeighborsClassifier(metric="mahalanobis", metric_params={"VI": METRIC.matrix})
    peer.set_params(algorithm="brute").fit(X[:300], Y[:300])
    frame = pd.DataFrame(X, columns=["a", "b", "c"])[["c", "a", "b"]]
    knn = MetricKNN(METRIC).fit(frame[:300], Y[:300])
    np.testing.assert_array_equal(knn.predict_proba(frame[300:]), peer.predict_proba(X[300:]))
    np.testing.assert_allclose(knn.kneighbors(frame[300:]), peer.kneighbors(X[300:]))
    with pytest.raises(InputError, match="'c'"):
        knn.fit(frame[["a", "b"]], Y)


def test_one_prototype_is_the_class_mean_and_more_follow_a_class_of_two_clumps():
    Z = METRIC.transform(X)
    knn = MetricKNN(METRIC, n_prototypes=1).fit(X, Y)
    np.testing.assert_array_equal(knn.predict(X), NearestCentroid().fit(Z, Y).predict(Z))
    np.testing.assert_allclose(knn.prototypes_[2], X[Y == 2].mean(axis=0))
    crossed = np.isin(Y, [0, 3])
    one, two = (MetricKNN(n_prototypes=n, random_state=0).fit(X, crossed) for n in (1, 2))
    assert one.score(X, crossed) < 0.7 < 0.9 < two.score(X, crossed)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (np.ndarray.tolist, list),
        (np.asarray, tuple),
        (lambda X: pd.DataFrame(X, index=range(len(X), 0, -1)), lambda y: pd.Series(y, y + 5)),
        (pl.DataFrame, pl.Series),
        (lambda X: pa.table(dict(zip("abcdef", X.T, strict=True))), pa.array),
    ],
)
def test_unlabeled_rows_are_left_out_of_any_kind_of_table(table, column):
    X, y = blobs(120)
    known = np.arange(120) % 3 > 0
    model = MetricKNN(LDA(), unlabeled=-1).fit(table(X), column(np.where(known, y, -1)))
    expected = MetricKNN(LDA()).fit(X[known], y[known])
    np.testing.assert_allclose(model.metric_.components, expected.metric_.components)
    np.testing.assert_array_equal(model.predict(table(X)), expected.predict(X))


@pytest.mark.parametrize("solver", [MMC(random_state=0), LDA(), RCA(n_components=1)], ids=repr)
def test_a_few_labels_pick_the_grouping(solver):
    rows, wanted = X * [1, 5, 1], Y % 2
    hints = np.where(np.arange(400) < 40, wanted, -1)
    options = {"n_clusters": 2, "random_state": 0}
    assert adjusted_rand_score(wanted, MetricKMeans(**options).fit_predict(rows)) < 0.1
    clusters = MetricKMeans(solver, unlabeled=-1, **options)
    assert adjusted_rand_score(wanted, clusters.fit_predict(rows, hints)) > 0.75
    np.testing.assert_array_equal(clusters.predict(clusters.cluster_centers_), [0, 1])


def test_a_solver_needs_labels_or_to_be_fitted():
    with pytest.raises(InputError, match="needs y"):
        MetricKMeans(MMC()).fit(X)
    fitted = MMC().fit(X, Y)
    assert MetricKMeans(fitted).fit(X).metric_ == fitted.metric_
