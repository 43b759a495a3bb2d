"""The rows that partitions exchange: each one's latest, and the last points of its chunklets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdml.base.model.summary import ModelSummary
from streamdml.base.storage import id_digest, key_from_json, keys_to_json
from streamdml.compiled.layout import Row
from streamdml.online.core import Core
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.index.base import PEER
from streamdml.online.index.dense import joint
from streamdml.online.peers import PeerRows

SAMPLE_SIZE = 256


def add_sample(core: Core, embedding: DenseEmbedding, summary: ModelSummary) -> None:
    index, slots, points = embedding.index, _own_slots(core), embedding.last_points
    summary.values["labels"] = keys_to_json(core.head.decoded(index.rows[Row.TARGET, slots]))
    summary.arrays.update(rows=index.raw[slots], weights=index.rows[Row.WEIGHT, slots])
    summary.arrays["ids"] = np.array([id_digest(index.ids[slot]) for slot in slots], np.int64)
    summary.values["groups"] = keys_to_json([] if points is None else points.names[-SAMPLE_SIZE:])
    summary.arrays["groups"] = index.raw[:0] if points is None else points.table()[-SAMPLE_SIZE:]


def choose(core: Core, summaries: Sequence[ModelSummary], room: int) -> PeerRows:
    """Choose up to `room` rows whose targets are unlike those that the core has seen lately.

    Until it has learned as many events as its window holds, any rows are chosen.
    """
    features, own = core.schema.features, core.index.rows[Row.TARGET, _own_slots(core)]
    labels = [key_from_json(label) for summary in summaries for label in summary.values["labels"]]
    is_early = core.events < core.index.window_size
    are_new = core.head.are_new(core.head.decoded(own), labels)
    everyone = PeerRows(
        features,
        np.vstack([summary.aligned("rows", features, np.nan) for summary in summaries]),
        labels,
        np.concatenate([summary.arrays["weights"] for summary in summaries]),
        [digest for summary in summaries for digest in summary.arrays["ids"].tolist()],
    )
    chosen = np.flatnonzero([is_early or is_new for is_new in are_new])
    chosen = np.random.default_rng(core.events).permutation(chosen)[:room]
    return everyone.at(chosen.tolist()).without(core.forget_requests.stamps)


def insert(core: Core, embedding: DenseEmbedding, peers: PeerRows) -> None:
    """Store rows with no id, and learn nothing from them."""
    # The learner's features may have changed since the rows were chosen.
    rows = core.schema.features.aligned(peers.rows, peers.features, np.nan)
    embedding.count_rows(len(rows))
    for row, label, weight in zip(rows, peers.labels, peers.weights.tolist(), strict=True):
        core.index.add(row.tobytes(), code := _code(core, label), weight, None, PEER)
        if core.words is not None:
            core.words.index.add(joint(b"").words, code, weight, None, PEER)


def offer_to_solver(core: Core, peers: PeerRows) -> None:
    """Add the peer rows to the solver's sample, each once."""
    if (solves := core.solves) is not None:
        known = {row.tobytes() for row in solves.sample.oldest_first().rows}
        for row, label, weight, id in zip(*peers[1:], strict=True):
            if weight and row.tobytes() not in known:
                solves.sample.add(solves.row_kind, row[None], _code(core, label), id=id)


def add_groups(core: Core, embedding: DenseEmbedding, summaries: Sequence[ModelSummary]) -> None:
    """Let `differs_from` name the chunklets of other partitions."""
    if embedding.last_points is None:
        return
    for summary in summaries:
        rows = summary.aligned("groups", core.schema.features, np.nan)
        for name, row in zip(map(key_from_json, summary.values["groups"]), rows, strict=True):
            embedding.last_points.put_last(name, row.copy())


def _code(core: Core, target: Any) -> float:
    core.head.add(target, None)
    return core.head.codes.get(target, target)


def _own_slots(core: Core) -> list[int]:
    slots, ids = core.index.oldest_first().tolist(), core.index.ids
    return [slot for slot in slots if ids[slot] is not None][-SAMPLE_SIZE:]
