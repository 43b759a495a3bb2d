"""Peer rows: rows from other partitions, so that a learner meets classes that its own lacks."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from streamdml.base.features import Features
from streamdml.base.validation.values import Floats


class PeerRows(NamedTuple):
    """Labelled rows of other partitions, with their weights and the digests of their ids."""

    features: Features
    rows: Floats
    labels: list[Hashable]
    weights: Floats
    digests: list[int]

    def at(self, places: Sequence[int]) -> "PeerRows":
        labels, digests = [self.labels[p] for p in places], [self.digests[p] for p in places]
        return PeerRows(self.features, self.rows[places], labels, self.weights[places], digests)

    def without(self, digests: Collection[int]) -> "PeerRows":
        return self.at([place for place, id in enumerate(self.digests) if id not in digests])
