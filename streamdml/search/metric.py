"""The distance that a ranker learns: the champion that it serves, and the folds' maps."""

import copy
import secrets
from typing import cast

import numpy as np

from streamdml.base.features import Features
from streamdml.base.metric import Metric, features_of
from streamdml.base.storage.saved import Array, Codec, Saved
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError
from streamdml.search.cross_fitting import CrossFit
from streamdml.search.distances import Distances
from streamdml.search.examples import Batch, Example, in_folds
from streamdml.search.items import Items
from streamdml.search.start import starting_map
from streamdml.search.vectors import Vector, stacked

_NEGATIVES, _AXES_SAMPLE = 128, 4096
_WIDEST_IDENTITY = 3072  # Its file can still be published.


class LearnedMetric(Saved):
    """A ranker's features, its distances under the index's map and the champion, and its folds.

    A step changes a shallow copy, so it replaces what this holds and never writes to it.
    """

    saved = {
        "_seed": int,
        "learned": int,
        "served_at": int,
        "switches": int,
        "features": Codec(Features.to_json, Features.from_json),
        "components": Array(None, "width", optional=True),
        "cross_fit": Saved,
    }

    def __init__(
        self, init: Metric | None, cosine: bool, n_components: int | None, seed: int | None
    ) -> None:
        self.cosine, self._n_components = cosine, n_components
        self._seed = secrets.randbits(48) if seed is None else seed
        self.learned = self.served_at = self.switches = 0
        self.features = Features()
        self.components: Floats | None = None  # None is the identity, which may be too wide.
        if init is not None and init.components.size:
            self.features = Features(features_of(init).names, named=features_of(init).named)
            self.components = init.components
        self.index = self.champion = Distances(self.components, cosine)
        self.cross_fit: CrossFit | None = None
        self._published: Metric | None = None

    def restored(self) -> None:
        maps = self.components, None if self.cross_fit is None else self.cross_fit.prior
        if any(L is not None and L.shape[1] != self.features.width for L in maps):
            raise ValueError("its maps do not fit its features")
        self.champion, self._published = Distances(self.components, self.cosine), None

    def published(self, learner: str) -> Metric:
        """Return the champion as a `Metric`, which is the same object until another has won."""
        if self._published is None:
            features, L = self.features, self.components
            if L is None and features.width > _WIDEST_IDENTITY:
                features = Features()
            self._published = Metric(
                np.eye(features.width) if L is None else L[:, features.order],
                feature_names=features.names if features.named and features.width else None,
                normalize=self.cosine,
                learner=learner,
                events=self.served_at,
            )
        return self._published

    def without_vectors(self) -> "LearnedMetric":
        """Return one that knows no features, and has the same counts."""
        blank = LearnedMetric(None, self.cosine, self._n_components, self._seed)
        blank.learned, blank.switches = self.learned, self.switches
        return blank

    def rank(self, width: int) -> int:
        most = width if self.components is None else len(self.components)
        return min(self._n_components or width, most)

    def adopt(self, features: Features) -> None:
        self.features, self._published = features, None

    def promote(self, components: Floats) -> None:
        """Make this map the champion."""
        self.components, self._published = np.ascontiguousarray(components), None
        self.champion = Distances(self.components, self.cosine)
        self.served_at, self.switches = self.learned, self.switches + 1

    def reset(self, metric: Metric) -> None:
        names = tuple(metric.feature_names or range(len(metric.center)))
        if names != self.features.names or metric.normalize != self.cosine:
            raise InputError("its features are not this ranker's")
        self.promote(metric.components[:, np.argsort(self.features.order)])
        self.cross_fit = None

    def folded(self, examples: list[Example], items: Items) -> tuple[CrossFit, dict[int, Batch]]:
        """Count examples in a copy of the cross-fit. Return that, and them by fold."""
        random = np.random.default_rng([self._seed, self.learned])
        shown = [[each for each in one.results if each is not None] for one in examples]
        if len(items) < _NEGATIVES:
            items.keep_shown([each[int(random.integers(len(each)))] for each in shown])
        cross_fit = copy.copy(self.cross_fit) or CrossFit(self._start(shown, items))
        queries = stacked([cast(Vector, one.query) for one in examples], self.cosine)
        buckets = cross_fit.clusters.assign(queries, [one.query_key for one in examples])
        discounts = cross_fit.clusters.discounts(buckets)
        negatives = items.sample(random, _NEGATIVES)
        batches = in_folds(examples, buckets, discounts, negatives, self.cosine)
        for batch in batches.values():
            cross_fit.guard.count(batch)
        self.cross_fit = cross_fit
        return cross_fit, batches

    def _start(self, shown: list[list[Vector]], items: Items) -> Floats:
        random = np.random.default_rng(self._seed)
        results = [result for each in shown for result in each][:_AXES_SAMPLE]
        points = stacked([*items.sample(random, _AXES_SAMPLE), *results], self.cosine)
        return starting_map(points, self.components, self.rank(self.features.width), random)
