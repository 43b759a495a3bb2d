"""Simulated searches over items with a hidden appeal, under a position model or a cascade."""

import numpy as np

from streamdml.evaluation import evaluate
from streamdml.search import HybridRanker

SEEN = np.arange(1, 11) ** -0.5


def examined(chances, cascade):
    if not cascade:
        return SEEN
    goes_on = 0.95 * (1 - chances)
    return np.cumprod(goes_on) / goes_on


def clicks_on(chances, cascade, random):
    clicked = random.random(10) < chances
    if not cascade:
        return np.flatnonzero(clicked & (random.random(10) < SEEN))
    stops = random.random(10) > 0.95 * (1 - clicked)
    return np.flatnonzero(clicked & (np.cumsum(stops) == stops))


def searches(count, random, spread=0.7):
    """Yield production's ids, its scores, and each result's chance of a click once it is seen."""
    appeal = random.lognormal(size=60, sigma=spread)
    for _ in range(count):
        shown, scores = random.permutation(60)[:10], np.sort(random.normal(size=10))[::-1]
        yield shown, scores, np.minimum(0.12 * appeal[shown] * np.exp(0.3 * scores), 0.95)


def simulated_estimate(seed, *, cascade, ranks, count=4000, spread=0.7):
    """Return the `Lift` that `evaluate` gives a log, and the true change."""
    random, log, ranker, totals = np.random.default_rng(seed), [], HybridRanker(seed=0), np.zeros(2)
    for number, (shown, scores, chances) in enumerate(searches(count, random, spread)):
        scores = -np.arange(10) if ranks else scores
        log.append(
            {"results": shown, "scores": scores, "clicked": clicks_on(chances, cascade, random)}
        )
        if number < 0.6 * count:
            ranker.learn_impression(None, **log[-1])
            continue
        if number == 0.6 * count:
            ranker.flush()
        orders = chances[ranker.rerank(None, shown, scores=scores)], chances
        totals += [each @ examined(each, cascade) for each in orders]
    lift = evaluate(each | {"type": "impression"} for each in log).ranker["all"]
    return lift, totals[0] / totals[1] - 1
