"""Peer rows: rows from other partitions, so that a learner meets classes that its own lacks."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamdml.base.features import Features
from streamdml.base.model.summary import ModelSummary
from streamdml.base.storage import id_digest, key_from_json, key_to_json
from streamdml.base.validation.values import Floats
from streamdml.compiled.layout import Scalar, Vote
from streamdml.online import space
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.core import Core

SAMPLE_SIZE = 256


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


def add_sample(core: Core, summary: ModelSummary) -> None:
    """Add the core's own latest labelled rows, and the last point of its latest named chunklets."""
    arrays, slots = core.arrays, _own_slots(core)
    labels = core.window.decoded(arrays.votes[Vote.LABEL, slots])
    summary.values["labels"] = list(map(key_to_json, labels))
    summary.arrays.update(rows=arrays.raw[slots], weights=arrays.votes[Vote.WEIGHT, slots])
    summary.arrays["ids"] = np.array([id_digest(core.window.ids[s]) for s in slots], np.int64)
    groups = [pair for points in _last_points(core) for pair in points.items()][-SAMPLE_SIZE:]
    summary.values["groups"] = [key_to_json(name) for name, _ in groups]
    shape = len(groups), core.features.width
    summary.arrays["groups"] = np.reshape([row for _, row in groups], shape)


def choose(core: Core, summaries: Sequence[ModelSummary], room: int) -> PeerRows:
    """Choose up to `room` rows whose targets are unlike those that the core has seen lately.

    Until it has learned as many events as its window holds, any rows are chosen.
    """
    features, window = core.features, core.window
    own = window.decoded(core.arrays.votes[Vote.LABEL, _own_slots(core)])
    labels = [key_from_json(label) for summary in summaries for label in summary.values["labels"]]
    is_early = core.events < window.size
    chosen = np.flatnonzero([is_early or is_new for is_new in core.task.are_new(own, labels)])
    everyone = PeerRows(
        features,
        np.vstack([summary.aligned("rows", features, np.nan) for summary in summaries]),
        labels,
        np.concatenate([summary.arrays["weights"] for summary in summaries]),
        [digest for summary in summaries for digest in _digests(summary)],
    )
    chosen = np.random.default_rng(core.events).permutation(chosen)[:room]
    return everyone.at(chosen.tolist()).without(core.forget_requests.stamps)


def _digests(summary: ModelSummary) -> list[int]:
    """Return the digests of a sample's ids, which are 0 in an older release's summary."""
    digests: list[int] = summary.arrays.get("ids", np.zeros(len(summary.arrays["rows"]))).tolist()
    return digests


def insert(core: Core, peers: PeerRows) -> None:
    """Put rows in the place of the window's oldest, with no id, and learn nothing from them."""
    window, count = core.window, len(peers.labels)
    first = int(core.arrays.scalars[Scalar.ROWS])
    if len(core.arrays.raw) < min(first + count, window.size):
        core.make_room(min(first + count, window.size))
    slots = np.arange(first, first + count) % window.size
    codes = window.add_peer_rows(slots.tolist(), peers.labels)
    # The learner's features may have changed since the rows were chosen.
    core.arrays.raw[slots] = core.features.aligned(peers.rows, peers.features, np.nan)
    for member in core.members.values():
        member.arrays.votes[Vote.LABEL, slots] = codes
        member.arrays.votes[Vote.WEIGHT, slots] = peers.weights
        member.arrays.scalars[Scalar.ROWS] += count
        space.remap(member.arrays)
    core.rows_changed()


def add_groups(core: Core, summaries: Sequence[ModelSummary]) -> None:
    """Let `differs_from` name the chunklets of other partitions."""
    for points in _last_points(core):
        for summary in summaries:
            rows = summary.aligned("groups", core.features, np.nan)
            for name, row in zip(map(key_from_json, summary.values["groups"]), rows, strict=True):
                points.put_last(name, row.copy())


def _own_slots(core: Core) -> list[int]:
    slots, ids = space.oldest_first(core.arrays).tolist(), core.window.ids
    return [slot for slot in slots if ids[slot] is not None][-SAMPLE_SIZE:]


def _last_points(core: Core) -> list[OpenChunklets]:
    return [each.last_points for each in core.members.values() if each.last_points is not None]
