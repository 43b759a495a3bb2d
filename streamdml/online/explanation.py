"""The reasons for a prediction, as text."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdml.compiled.layout import Floats
from streamdml.errors import printable
from streamdml.online import space
from streamdml.online.core import Core
from streamdml.online.memory import all_held
from streamdml.online.neighbors import nearest_rows
from streamdml.online.task import Task

NO_ROWS = "There is no labelled row to vote."
_FEATURES = 3


class NearRow(NamedTuple):
    """A row that voted, and how much each feature did to make it near."""

    id: Hashable
    label: Hashable
    distance: float
    is_recent: bool  # whether it is in the window
    gains: Mapping[Hashable, float]


def explained(core: Core, row: Floats) -> str:
    held = all_held(core.memories, core.arrays)
    if not held.ids:
        return NO_ROWS
    weights = None if core.voting is None or core.voting.plain else core.voting.votes[0].weights
    stored, point = space.centered(core.arrays, held.rows), space.centered(core.arrays, row)
    wanted = core.plain_neighbors
    ((places, distances),) = nearest_rows(core.apply_map, stored, point[None], wanted)
    # A feature's part of a squared distance is `v_j (Mv)_j`. A row is near by what it saves there.
    L, differences = core.components, stored - point
    with np.errstate(over="ignore", invalid="ignore"):
        parts = differences * (differences @ L.T @ L)
        savings = np.median(parts, axis=0) - parts[places]
    voters, labels = [], core.window.decoded(held.codes[places])
    for place, label, distance, saved in zip(places, labels, distances, savings, strict=True):
        by_name = dict(zip(core.features.columns, saved.tolist(), strict=True))
        is_recent = place < len(core.window.ids)
        voters.append(NearRow(held.ids[place], label, distance, is_recent, by_name))
    return described(core.task, core.task.in_words(core, row.tobytes()), weights, voters)


def described(task: Task, prediction: str, weights: Floats | None, rows: Sequence[NearRow]) -> str:
    """Lay out a prediction, the weights of a learned vote, and the nearest rows."""
    lines = [f"Prediction: {prediction}"]
    if weights is not None:
        sums = np.add.reduceat(weights[0], list(task.voters))
        named = zip(task.voters.values(), sums, strict=True)
        lines.append("Weights of the voters: " + ", ".join(f"{n} {w:.2f}" for n, w in named))
    table = [["id", "label", "distance", "kept in", "near by"]]
    for row in rows:
        gains = sorted(((n, g) for n, g in row.gains.items() if g > 0), key=lambda pair: -pair[1])
        total = sum(gain for _, gain in gains)
        names = (f"{name} ({gain / total:.0%})" for name, gain in gains[:_FEATURES])
        cells = row.id, row.label, f"{row.distance:.3g}", "window" if row.is_recent else "memory"
        table.append([*map(str, cells), ", ".join(names)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join(map(printable, lines))
