"""Sharing and merging for FeedbackRanker."""

from collections.abc import Sequence

import numpy as np

from streamdml.merging.average import mean_map
from streamdml.merging.share import Share
from streamdml.search import FeedbackRanker
from streamdml.utils.linalg import rotation
from streamdml.validation.values import Floats

# With many guards, one is sooner fooled by chance. So this share of the feedback must agree.
_QUORUM = 1 / 3


def share_of(ranker: FeedbackRanker) -> Share:
    share = Share(ranker._features, dict(ranker._counts), {})
    if ranker._counts["switches"] and ranker._served is not None:
        share.arrays["served"] = ranker._served
    if ranker._cross_fit is not None:
        share.arrays["twins"] = ranker._cross_fit.maps.copy()
    return share


def merge(blank: FeedbackRanker, shares: Sequence[Share]) -> None:
    """Serve the mean of the metrics that have passed a guard. It changes only when one has."""
    counts = {name: sum(share.values[name] for share in shares) for name in blank._counts}
    proven = [share for share in shares if "served" in share.arrays]
    if proven and sum(share.values["learned"] for share in proven) >= _QUORUM * counts["learned"]:
        maps = [share.arrays["served"] for share in proven]
        blank._serve(_mean(maps, [share.values["served_at"] for share in proven]))
    else:
        counts["served_at"] = 0
    blank._counts = counts


def take_back(rankers: Sequence[FeedbackRanker], shares: Sequence[Share]) -> None:
    """A query has the same twin everywhere, so each twin stays a stranger to the other's."""
    shares = [share for share in shares if "twins" in share.arrays]
    own = [ranker._cross_fit for ranker in rankers if ranker._cross_fit is not None]
    for fold in range(2 if shares and own else 0):
        maps = [share.arrays["twins"][fold].astype(np.float64) for share in shares]
        mean = _mean(maps, [share.values["learned"] for share in shares])
        turned: dict[bytes, Floats] = {}
        for cross_fit in own:
            # Steps mix a twin with its prior, and the candidate mixes the twins.
            key = cross_fit.prior.tobytes()
            if key not in turned:
                turned[key] = rotation(mean, cross_fit.prior.astype(np.float64)) @ mean
            cross_fit.maps[fold] = turned[key]


def _mean(maps: Sequence[Floats], weights: Sequence[float]) -> Floats:
    rank, width = maps[0].shape
    return mean_map(maps, weights, np.ones(width), rank)
