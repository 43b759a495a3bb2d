"""The three comparisons that `streamdml demo` shows."""

from typing import Any

import numpy as np
from river import datasets, evaluate, forest, metrics, neighbors, preprocessing

from streamdml.base.inspection.importance import importances
from streamdml.base.model.counts import Totals
from streamdml.online.auto import AutoMetric
from streamdml.online.regressor import MetricRegressor
from streamdml.search import HybridRanker
from streamdml.stream.timing import Timing, predict_then_learn, river_knn, scored

_ITEMS, _FEATURES, _SEARCHES, _SHOWN = 300, 16, 2000, 10


def classes() -> tuple[Totals, list[str], dict[str, Timing]]:
    """Return `AutoMetric`'s totals and leading features, and each classifier's timing."""
    rows = list(datasets.ImageSegments())  # type: ignore[no-untyped-call]
    # This pass scores the baselines, and warms up the one that is timed.
    model = AutoMetric(seed=0)
    counts = scored(model, rows)
    classifiers = {
        "AutoMetric": AutoMetric(seed=0),
        "River's scaler and k-NN": river_knn(scaled=True),
        "River's AMF forest": forest.AMFClassifier(seed=0),
    }
    timings = {name: predict_then_learn(each, rows) for name, each in classifiers.items()}
    leading = [str(feature.name) for feature in importances(model.metric)[:3]]
    return counts.totals(), leading, timings


def numbers() -> dict[str, float]:
    """Return each regressor's root mean squared error."""
    rows = list(datasets.ChickWeights())  # type: ignore[no-untyped-call]
    regressors: dict[str, Any] = {
        "MetricRegressor": MetricRegressor(seed=0),
        "River's scaler and k-NN": preprocessing.StandardScaler() | neighbors.KNNRegressor(),
        "River's AMF forest": forest.AMFRegressor(seed=0),
    }
    rmse: Any = metrics.RMSE
    return {
        name: evaluate.progressive_val_score(rows, each, rmse()).get()
        for name, each in regressors.items()
    }


def search() -> dict[str, float]:
    """Return each ranking's expected clicks over the second half of some simulated searches.

    A click needs a look, which is rarer further down. It then depends on the search engine's score,
    and on an appeal that no feature shows. Each ranking learns from the lists that it shows.
    """
    random, ranker = np.random.default_rng(0), HybridRanker(seed=0)
    vectors, appeal = random.normal(size=(_ITEMS, _FEATURES)), random.lognormal(0, 0.7, _ITEMS)
    ranker.add_items(range(_ITEMS), vectors)
    looks, (clicks, looked_at) = 1 / np.sqrt(1 + np.arange(_SHOWN)), np.zeros((2, _ITEMS))
    names, expected = ("HybridRanker", "Counting clicks", "The engine's own order"), []
    for query in random.normal(size=(_SEARCHES, _FEATURES)):
        scores = vectors @ query / np.linalg.norm(query)
        found = np.argsort(-scores)[:50]
        orders = (
            ranker.rerank(query, found, scores=scores[found]),
            np.argsort(-((clicks + 1) / (looked_at + 10))[found], kind="stable"),
            np.arange(_SHOWN),
        )
        lists = np.array([found[order[:_SHOWN]] for order in orders])
        chances = looks * np.minimum(0.02 * np.exp(scores[lists]) * appeal[lists], 1)
        is_clicked = random.random(_SHOWN) < chances
        ranker.learn_impression(
            query, lists[0], np.flatnonzero(is_clicked[0]), scores=scores[lists[0]]
        )
        clicks[lists[1]] += is_clicked[1]
        looked_at[lists[1]] += looks
        expected.append(chances.sum(axis=1))
    return dict(zip(names, np.mean(expected[_SEARCHES // 2 :], axis=0).tolist(), strict=True))
