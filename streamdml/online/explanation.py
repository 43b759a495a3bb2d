"""The reasons for a prediction, as text."""

import numpy as np

from streamdml.compiled.layout import Floats
from streamdml.compiled.vote import Voter
from streamdml.errors import printable
from streamdml.online import space
from streamdml.online.core import Core
from streamdml.online.memory import all_held
from streamdml.online.neighbors import nearest_rows

_ROWS, _FEATURES, _CLASSES = 5, 3, 5
_VOTERS = {
    Voter.RECENT_ROWS: "the latest rows",
    Voter.WINDOW: "the window",
    Voter.ALL_ROWS: "window and memory",
    Voter.PREVIOUS_LABEL: "the previous label",
    Voter.RECENT_CLASSES: "class shares",
    Voter.LINEAR: "a linear model",
    Voter.COPIES: "equal rows",
}


def explained(core: Core, row: Floats) -> str:
    held, labels = all_held(core.memories, core.arrays), core.window.labels
    if not held.ids:
        return "There is no labelled row to vote."
    shares = core.vote_shares(row.tobytes())
    likeliest = np.argsort(-shares, kind="stable")[:_CLASSES]
    lines = ["Prediction: " + ", ".join(f"{labels[c]} {shares[c]:.1%}" for c in likeliest)]
    if core.voting is not None and not core.voting.plain:
        sums = np.add.reduceat(core.voting.votes[0].weights[0], list(_VOTERS))
        named = zip(_VOTERS.values(), sums, strict=True)
        lines.append("Weights of the voters: " + ", ".join(f"{n} {w:.2f}" for n, w in named))

    stored, point = space.centered(core.arrays, held.rows), space.centered(core.arrays, row)
    wanted = _ROWS if isinstance(core.n_neighbors, str) else core.n_neighbors
    ((places, distances),) = nearest_rows(core.apply_map, stored, point[None], wanted)
    # A feature's part of a squared distance is `v_j (Mv)_j`. A row is near by what it saves there.
    L, differences = core.components, stored - point
    with np.errstate(over="ignore", invalid="ignore"):
        parts = differences * (differences @ L.T @ L)
        savings = np.median(parts, axis=0) - parts[places]
    table = [["id", "label", "distance", "kept in", "near by"]]
    for place, distance, saved in zip(places, distances, savings, strict=True):
        best = [j for j in np.argsort(-saved, kind="stable")[:_FEATURES] if saved[j] > 0]
        names = (
            f"{core.features.columns[j]} ({saved[j] / saved[saved > 0].sum():.0%})" for j in best
        )
        where = "window" if place < len(core.window.ids) else "memory"
        cells = held.ids[place], labels[int(held.codes[place])], f"{distance:.3g}", where
        table.append([*map(str, cells), ", ".join(names)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join(map(printable, lines))
