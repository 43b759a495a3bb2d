"""Rows from other partitions, so that a learner meets classes that its own partition lacks."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamdml.auto.learner import AutoMetric
from streamdml.compiled.layout import Scalar, Vote, stored_rows
from streamdml.merging.share import Share
from streamdml.online import space
from streamdml.online.base import OnlineLearner
from streamdml.online.itml import OnlineITML
from streamdml.storage import key_from_json, key_to_json
from streamdml.validation.values import Floats

SAMPLE_SIZE = 256


class Guests(NamedTuple):
    rows: Floats
    labels: list[Hashable]
    weights: Floats


def members(learner: OnlineLearner) -> dict[str, OnlineLearner]:
    """The learners that have a map of their own."""
    if isinstance(learner, AutoMetric):
        return {
            str(candidate): member for candidate, member in learner._selection.candidates.items()
        }
    return {"served": learner}


def add_sample(learner: OnlineLearner, share: Share) -> None:
    """Its own latest labelled rows, and the last point of its latest named chunklets."""
    arrays, slots = learner._arrays, _own_slots(learner)
    labels = learner._window.labels
    share.values["labels"] = [key_to_json(labels[int(c)]) for c in arrays.votes[Vote.LABEL, slots]]
    share.arrays.update(rows=arrays.raw[slots], weights=arrays.votes[Vote.WEIGHT, slots])
    groups = [pair for itml in _itmls(learner) for pair in itml._last_points._rows.items()]
    groups = groups[-SAMPLE_SIZE:]
    share.values["groups"] = [key_to_json(name) for name, _ in groups]
    share.arrays["groups"] = np.reshape(
        [row for _, row in groups], (len(groups), len(arrays.raw.T))
    )


def invited(learner: OnlineLearner, shares: Sequence[Share], room: int) -> Guests:
    """Choose up to `room` rows of classes that it has not met lately, or early on of any."""
    features, window = learner._features, learner._window
    own = {window.labels[int(c)] for c in learner._arrays.votes[Vote.LABEL, _own_slots(learner)]}
    labels = [key_from_json(label) for share in shares for label in share.values["labels"]]
    is_early = learner._events < window.size
    chosen = np.flatnonzero([is_early or label not in own for label in labels])
    if not len(chosen):
        return Guests(np.empty((0, features.width)), [], np.empty(0))
    chosen = np.random.default_rng(learner._events).permutation(chosen)[:room]
    return Guests(
        np.vstack([share.table("rows", features, np.nan) for share in shares])[chosen],
        [labels[place] for place in chosen],
        np.concatenate([share.arrays["weights"] for share in shares])[chosen],
    )


def candidate(learner: OnlineLearner, guests: Guests) -> None:
    """Put rows in the place of the window's oldest, with no id, and learn nothing from them."""
    window, count = learner._window, len(guests.labels)
    first = int(learner._arrays.scalars[Scalar.ROWS])
    if len(learner._arrays.raw) < min(first + count, window.size):
        learner._make_room(min(first + count, window.size))
    slots = np.arange(first, first + count) % window.size
    codes = window.add_peer_rows(slots.tolist(), guests.labels)
    # The learner may have met new features since the guests were chosen.
    missing = [(0, 0), (0, learner._features.width - guests.rows.shape[1])]
    learner._arrays.raw[slots] = np.pad(guests.rows, missing, constant_values=np.nan)
    for member in members(learner).values():
        member._arrays.votes[:, slots] = codes, guests.weights
        member._arrays.scalars[Scalar.ROWS] += count
        space.remap(member._arrays)


def introduce(learner: OnlineLearner, guests: Guests, shares: Sequence[Share]) -> None:
    """Let a solver see the guests, and `differs_from` name the others' groups."""
    if isinstance(learner, AutoMetric) and (solves := learner._selection.solves) is not None:
        known = {row.tobytes() for row in solves.sample.oldest_first().rows}
        for row, label in zip(guests.rows, guests.labels, strict=True):
            if row.tobytes() not in known:
                solves.sample.add("labels", row[None], learner._window.code(label))
    for itml in _itmls(learner):
        for share in shares:
            rows = share.table("groups", learner._features, np.nan)
            for name, row in zip(map(key_from_json, share.values["groups"]), rows, strict=True):
                itml._last_points.put_last(name, row.copy())


def _own_slots(learner: OnlineLearner) -> list[int]:
    arrays, ids = learner._arrays, learner._window.ids
    end = int(arrays.scalars[Scalar.ROWS])
    slots = (number % len(arrays.raw) for number in range(end - stored_rows(arrays), end))
    return [slot for slot in slots if ids[slot] is not None][-SAMPLE_SIZE:]


def _itmls(learner: OnlineLearner) -> list[OnlineITML]:
    return [member for member in members(learner).values() if isinstance(member, OnlineITML)]
