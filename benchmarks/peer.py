"""Fit one peer, in its own environment: peer.py NAME IN.npz OUT.npz. It imports nothing of ours."""

import sys
import time

import numpy as np


def mlpack_lmnn(X, y):
    import mlpack

    return lambda: mlpack.lmnn(input_=X, labels=y, k=3, optimizer="lbfgs")["output"].T


def metric_learn_itml(X, y):
    from metric_learn import ITML_Supervised

    return lambda: ITML_Supervised(random_state=0).fit(X, y).components_


def metric_learn_mlkr(X, y):
    from metric_learn import MLKR

    return lambda: MLKR(random_state=0).fit(X, y).components_


def scikit_learn_nca(X, y):
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    return lambda: NeighborhoodComponentsAnalysis(random_state=0).fit(X, y).components_


if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    with np.load(source) as rows:
        y = rows["y"] if name.endswith("mlkr") else np.unique(rows["y"], return_inverse=True)[1]
        fit = globals()[name](rows["X"], y)
    print("imported", flush=True)
    start = time.perf_counter()
    components = fit()
    seconds = time.perf_counter() - start
    np.savez(target, components=components, seconds=seconds)
