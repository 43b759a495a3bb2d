"""The reasons for a prediction, as text."""

from typing import Any

import numpy as np

from streamdml.compiled.layout import Row
from streamdml.errors import printable
from streamdml.online.core import Core

_FEATURES = 3


def described(core: Core) -> str:
    """Say which columns are not read as numbers."""
    encoding, words = core.schema.features.encoding, core.words and core.words.columns
    kinds: dict[str, Any] = {"categories or tags": encoding.columns, "times": encoding.times}
    if words:
        kinds |= {"text": words.texts, "0 where absent": ["all other names"] * words.rest}
    return "; ".join(f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names)


def explained(core: Core, rows: Any) -> str:
    """Lay out the prediction for one row, the weights of a learned vote, and the nearest rows."""
    head, index = core.head, core.index
    if not index.ids:
        return "There is no labelled row to vote."
    late, ordered = core.mode(not core.waiting.place)
    lines = [f"Prediction: {head.in_words(rows, late, ordered)}"]
    if not head.is_plain:
        weights, voters = (head.late_weights if late else head.weights)[0], head.voters
        if core.words is not None:
            voters = voters | {head.first_on_words: "the words"}
        named = zip(voters.values(), np.add.reduceat(weights, list(voters)), strict=True)
        lines.append("Weights of the voters: " + ", ".join(f"{n} {w:.2f}" for n, w in named))
    if read_as := described(core):
        lines.append(f"Read as {read_as}")
    table = [["id", "label", "distance", "kept in", "near by"]]
    for slot, distance, by_name in core.distance.voters(rows, head.n_neighbors):
        gains = sorted(((n, g) for n, g in by_name.items() if g > 0), key=lambda pair: -pair[1])
        total = sum(gain for _, gain in gains)
        names = (f"{name} ({gain / total:.0%})" for name, gain in gains[:_FEATURES])
        (label,), place = head.decoded(index.rows[Row.TARGET, [slot]]), slot < index.memory_start
        cells = index.ids[slot], label, f"{distance:.3g}", "window" if place else "memory"
        table.append([*map(str, cells), ", ".join(names)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join(map(printable, lines))
