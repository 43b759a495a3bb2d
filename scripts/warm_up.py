"""Fill numba's cache with the online learners' loops.

Processes that start together on an empty cache each compile everything.
"""

import gc
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.auto.fixed import Euclidean

X = np.random.default_rng(0).normal(size=(40, 3))


def labels_together() -> None:
    """AutoMetric has one loop for all of its candidates. Every learner shares the queries."""
    model = AutoMetric(seed=0)
    model.learn_many(X, X[:, 0] > 0)
    model.predict_proba_one(X[0])
    model.kneighbors(X[0])
    model.transform_one(X[0])
    model._predict_with_baseline(X[0])


def other_evidence() -> None:
    model = AutoMetric(seed=0)  # It runs each of the other learners.
    model.learn_pairs(X[:20], X[20:], similar=True)
    model.learn_triplet(*X[:3])
    model.learn_chunklet(X[:3])
    # Wide pairs are taken in blocks, once the first hundred are past.
    OnlineITML().learn_pairs(*np.random.default_rng(0).normal(size=(2, 200, 64)), similar=True)


def one_by_one() -> None:
    other_evidence()  # In this process, as the loops below call much the same functions.
    fixed = Euclidean(5, 1000, None, None, 0)
    for model in (OnlineITML(), OnlineLMNN(), OnlineNCA(), OnlineRCA(), fixed):
        model.learn_many(X, X[:, 0] > 0)


def collect_rarely() -> None:
    """numba makes millions of objects, and each collection walks them."""
    gc.set_threshold(200_000)


def main() -> None:
    collect_rarely()
    with ProcessPoolExecutor(1, initializer=collect_rarely) as pool:
        other = pool.submit(labels_together)
        one_by_one()
        other.result()


if __name__ == "__main__":
    main()
