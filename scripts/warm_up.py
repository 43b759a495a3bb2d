"""Fill numba's cache with all of streamdml's loops, on two cores.

Processes that start together on an empty cache each compile everything.
"""

import gc
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from streamdml import AutoMetric, MetricRegressor, SparseMetric
from streamdml.auto.fixed import Euclidean
from streamdml.model.counts import Counts
from streamdml.model.events import Labeled
from streamdml.model.protocol import model_of
from streamdml.stream.catalog import LEARNERS

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X[:, 0] > 0


def labels_together() -> None:
    """AutoMetric has one loop for all of its candidates. Every learner shares the queries."""
    learner = AutoMetric(seed=0)
    learner.learn_many(X, Y)
    learner.predict_proba_one(X[0])
    learner.kneighbors(X[0])
    learner.transform_one(X[0])
    learner.n_neighbors = 5
    learner.predict_one(X[0])
    learner.predict_proba_one(X[0])
    learner.predict_many(X)
    learner.n_neighbors = "auto"
    model_of(learner).apply(Labeled(X[0], True), 1, Counts())


def other_evidence() -> None:
    learner = AutoMetric(seed=0)  # It runs each of the other learners.
    learner.learn_pairs(X[:20], X[20:], similar=True)
    learner.learn_triplet(*X[:3])
    learner.learn_chunklet(X[:3])
    # Wide pairs are taken in blocks, once the first hundred are past.
    wide = np.random.default_rng(0).normal(size=(2, 200, 64))
    LEARNERS["itml"]().learn_pairs(*wide, similar=True)


def one_by_one() -> None:
    other_evidence()  # In this process, as the loops below call much the same functions.
    for kind in LEARNERS.values():
        if Labeled in model_of(kind()).takes and kind not in (
            AutoMetric,
            MetricRegressor,
            SparseMetric,
        ):
            kind().learn_many(X, Y)
    fixed = Euclidean(5, 1000, None, None, 0)
    fixed.adopt_features(fixed.features_with(X))
    fixed.learn_row(X[0].tobytes(), True, 1.0, None)


def sparse_rows() -> None:
    learner = SparseMetric(seed=0)
    learner.learn_many(X, Y)
    learner.learn_pair(*X[:2], similar=True)
    learner.learn_triplet(*X[:3])
    SparseMetric(init=learner.metric)


def regression() -> None:
    learner = MetricRegressor(seed=0)
    learner.learn_many(X, X[:, 0])


def batch_methods() -> None:
    from streamdml import batch, neighbors

    with warnings.catch_warnings(action="ignore"):
        for solver in (batch.LMNN, batch.NCA, batch.MMC, batch.ITML, batch.MLKR, batch.SubDANN):
            solver(random_state=0).fit(X, Y)
        for classifier in (neighbors.DANN, neighbors.FlexibleKNN):
            classifier().fit(X, Y).predict(X)


def collect_rarely() -> None:
    """numba makes millions of objects, and each collection walks them."""
    gc.set_threshold(200_000)


def main() -> None:
    collect_rarely()
    with ProcessPoolExecutor(1, initializer=collect_rarely) as pool:
        others = list(map(pool.submit, [labels_together, sparse_rows, regression, batch_methods]))
        one_by_one()
        for other in others:
            other.result()


if __name__ == "__main__":
    main()
