"""Fill numba's cache with the learners' loops.

Processes that start together on an empty cache each compile everything.
"""

import numpy as np

from streamdml import AutoMetric


def main() -> None:
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = AutoMetric(seed=0)  # It runs each of the other learners.
    for x in X:
        model.learn_one(x, bool(x[0] > 0))
    model.predict_one(X[0])
    model.predict_proba_one(X[0])
    model.kneighbors(X[0])
    model.learn_pair(X[0], X[1], similar=True)
    model.learn_triplet(*X[:3])
    model.learn_chunklet(X[:3])


if __name__ == "__main__":
    main()
