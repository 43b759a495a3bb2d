"""Merging the distances that the rankers of a group have learned."""

from collections.abc import Sequence

import numpy as np

from streamdml.base.features import Features
from streamdml.base.linalg import rotation
from streamdml.base.model.average import mean_map
from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import Merger
from streamdml.base.model.summary import ModelSummary, Round
from streamdml.base.validation.values import Floats
from streamdml.search.locks import Locks
from streamdml.search.metric import LearnedMetric

# With many guards, a false positive is likelier. So this fraction of the feedback must agree.
_QUORUM = 1 / 3
# A summary's keys, which state topics hold.
_CHAMPION, _FOLDS, _COUNTS = "served", "twins", ("learned", "served_at", "switches")


class FoldMerger(Merger):
    """The merger of one ranker's champion and folds with those of the rest of its group."""

    def __init__(self, metric: LearnedMetric, locks: Locks) -> None:
        self._metric, self._locks = metric, locks

    def adopt_features(self, features: Features) -> None:
        self._metric.adopt(features)

    def summarize(self) -> ModelSummary:
        metric = self._metric
        counts = {name: getattr(metric, name) for name in _COUNTS}
        summary = ModelSummary(metric.features, counts, {})
        if metric.switches and metric.components is not None:
            summary.arrays[_CHAMPION] = metric.components
        if metric.cross_fit is not None:
            summary.arrays[_FOLDS] = metric.cross_fit.maps.copy()
            metric.cross_fit.clusters.share(summary.arrays)
        return summary

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        """Serve the mean of the metrics that have passed a guard. It changes only when one has."""
        metric, proven = self._metric, [each for each in summaries if _CHAMPION in each.arrays]
        learned, served_at, switches = (sum(s.values[name] for s in summaries) for name in _COUNTS)
        if proven and sum(each.values["learned"] for each in proven) >= _QUORUM * learned:
            maps = [each.arrays[_CHAMPION] for each in proven]
            metric.promote(_mean(maps, [each.values["served_at"] for each in proven]))
        else:
            served_at = 0
        metric.learned, metric.served_at, metric.switches = learned, served_at, switches

    def adopt(self, round: Round, counts: Counts) -> bool:
        """Average each fold's map, and give the frequent queries the same fold everywhere."""
        summaries = [each for each in round.changed if _FOLDS in each.arrays]
        cross_fit, cache = self._metric.cross_fit, round.cache
        if cross_fit is None or not summaries:
            return False
        with self._locks.learning:
            for each in summaries:
                if len(each.arrays.get("leaders", ())):
                    cross_fit.clusters.adopt(each.arrays["leaders"], each.arrays["leader_buckets"])
            for fold in range(2):
                if fold not in cache:
                    maps = [each.arrays[_FOLDS][fold].astype(np.float64) for each in summaries]
                    cache[fold] = _mean(maps, [each.values["learned"] for each in summaries])
                # Steps mix a map with its prior, and the candidate the folds, so all must align.
                key, mean = (fold, cross_fit.prior.tobytes()), cache[fold]
                if key not in cache:
                    cache[key] = rotation(mean, cross_fit.prior.astype(np.float64)) @ mean
                cross_fit.maps[fold] = cache[key]
        return False


def _mean(maps: Sequence[Floats], weights: Sequence[float]) -> Floats:
    rank, width = maps[0].shape
    return mean_map(maps, weights, np.ones(width), rank)
