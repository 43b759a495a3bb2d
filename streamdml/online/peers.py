"""Peer rows: rows from other partitions, so that a learner meets classes that its own lacks."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamdml.compiled.layout import Scalar, Vote, stored_rows
from streamdml.model.summary import ModelSummary
from streamdml.online import space
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.core import Core
from streamdml.storage import key_from_json, key_to_json
from streamdml.validation.values import Floats

SAMPLE_SIZE = 256


class PeerRows(NamedTuple):
    """Labelled rows of other partitions, with their weights."""

    rows: Floats
    labels: list[Hashable]
    weights: Floats


def add_sample(core: Core, summary: ModelSummary) -> None:
    """Add the core's own latest labelled rows, and the last point of its latest named chunklets."""
    arrays, slots, labels = core.arrays, _own_slots(core), core.window.labels
    codes = arrays.votes[Vote.LABEL, slots]
    summary.values["labels"] = [key_to_json(labels[int(code)]) for code in codes]
    summary.arrays.update(rows=arrays.raw[slots], weights=arrays.votes[Vote.WEIGHT, slots])
    groups = [pair for points in _last_points(core) for pair in points.items()][-SAMPLE_SIZE:]
    summary.values["groups"] = [key_to_json(name) for name, _ in groups]
    shape = len(groups), core.features.width
    summary.arrays["groups"] = np.reshape([row for _, row in groups], shape)


def choose(core: Core, summaries: Sequence[ModelSummary], room: int) -> PeerRows:
    """Choose up to `room` rows of classes that the core has not seen lately.

    Until it has learned as many events as its window holds, rows of any class are chosen.
    """
    features, window = core.features, core.window
    own = {window.labels[int(code)] for code in core.arrays.votes[Vote.LABEL, _own_slots(core)]}
    labels = [key_from_json(label) for summary in summaries for label in summary.values["labels"]]
    is_early = core.events < window.size
    chosen = np.flatnonzero([is_early or label not in own for label in labels])
    if not len(chosen):
        return PeerRows(np.empty((0, features.width)), [], np.empty(0))
    chosen = np.random.default_rng(core.events).permutation(chosen)[:room]
    return PeerRows(
        np.vstack([summary.aligned("rows", features, np.nan) for summary in summaries])[chosen],
        [labels[place] for place in chosen],
        np.concatenate([summary.arrays["weights"] for summary in summaries])[chosen],
    )


def insert(core: Core, peers: PeerRows) -> None:
    """Put rows in the place of the window's oldest, with no id, and learn nothing from them."""
    window, count = core.window, len(peers.labels)
    first = int(core.arrays.scalars[Scalar.ROWS])
    if len(core.arrays.raw) < min(first + count, window.size):
        core.make_room(min(first + count, window.size))
    slots = np.arange(first, first + count) % window.size
    codes = window.add_peer_rows(slots.tolist(), peers.labels)
    # The learner may have met new features since the rows were chosen.
    missing = [(0, 0), (0, core.features.width - peers.rows.shape[1])]
    core.arrays.raw[slots] = np.pad(peers.rows, missing, constant_values=np.nan)
    for member in core.members.values():
        member.arrays.votes[Vote.LABEL, slots] = codes
        member.arrays.votes[Vote.WEIGHT, slots] = peers.weights
        member.arrays.scalars[Scalar.ROWS] += count
        space.remap(member.arrays)


def add_groups(core: Core, summaries: Sequence[ModelSummary]) -> None:
    """Let `differs_from` name the chunklets of other partitions."""
    for points in _last_points(core):
        for summary in summaries:
            rows = summary.aligned("groups", core.features, np.nan)
            for name, row in zip(map(key_from_json, summary.values["groups"]), rows, strict=True):
                points.put_last(name, row.copy())


def _own_slots(core: Core) -> list[int]:
    arrays, ids = core.arrays, core.window.ids
    end = int(arrays.scalars[Scalar.ROWS])
    slots = (number % len(arrays.raw) for number in range(end - stored_rows(arrays), end))
    return [slot for slot in slots if ids[slot] is not None][-SAMPLE_SIZE:]


def _last_points(core: Core) -> list[OpenChunklets]:
    return [each.last_points for each in core.members.values() if each.last_points is not None]
