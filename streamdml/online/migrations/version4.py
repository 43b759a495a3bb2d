"""Version 4 of a saved learner, whose state is that of its parts.

Until then a learner's window, its vote and each of `AutoMetric`'s candidates had rows of their own.
"""

from typing import Any

import numpy as np

from streamdml.base.storage import State, expanded
from streamdml.compiled.layout import COLUMN_ROWS, TILE, Column, Floats, Slots
from streamdml.online.head.classes import first_weights

# The old place of each scalar. FOLLOW_AT has none, and takes that of FORM, which is long past.
_SCALARS = [0, 1, 2, 17, 14, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 16]
_ROWS, _CLOCK, _WINDOW_SCALE, _TARGET_NORM, _USUAL_WEIGHT = 0, 1, 4, 8, 13
_CANDIDATES = ["euclidean", "standardized", "itml", "lmnn", "nca", "rca", "kept", "solved"]
_CANDIDATES += ["challenger"]
_STEPWISE, _LIVE = ("lmnn", "itml", "nca"), 2
_COUNTED = ("switches", "drifts", "solves", "failed_solves", "skipped_solves")
_NO_VALUES = {"count": 0, "values": np.empty(0)}

Part = dict[str, Any]  # of values, arrays and other parts


def in_parts(state: State) -> State:
    values, arrays = expanded(state)
    is_sparse = "vocabulary" in values
    core: Part = {"events": values["events"], "judged": values.get("judged", [0, 0])}
    core["forget_requests"] = {"table": arrays.get("forgotten", np.empty((0, 3), np.int64))}
    core["timing"] = {"horizon": 1e300}  # Until its next label, it predicts as it did.
    core["waiting"] = {"place": 0, "stored": 0, "has_last": False, "notes": np.empty((0, 12))}
    core["waiting"] |= {"ends": np.empty(0, np.int64), "packed": np.empty(0)}
    core |= {"isolations": _NO_VALUES, "measure_at": 0, "has_words": False}
    core |= (_sparse if is_sparse else _dense)(values, arrays)
    if "solves" in values:
        core["solves"] = _solves(values["solves"], arrays)
    flat = {"init": arrays["init"]} if "init" in arrays else {}
    return State(_split(core, "", flat) | {n: values[n] for n in ("learner", "options")}, flat)


def _split(part: Part, prefix: str, arrays: dict[str, Any]) -> Part:
    """Move a part's arrays to `arrays`, and return its values."""
    values = {}
    for key, value in part.items():
        if isinstance(value, np.ndarray):
            arrays[prefix + key] = np.array(value, order="C")
        else:
            values[key] = _split(value, f"{prefix}{key}.", arrays) if type(value) is dict else value
    return values


def _padded(array: Floats, rows: int) -> Floats:
    """Version 1 had fewer rows in the arrays that an enum indexes."""
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def _index(values: Part, count: int, votes: Floats, is_hard: Any) -> tuple[Part, Slots]:
    """Return an index, and the place of each slot's row among the window's and the memory's."""
    window, size = values["window"], values["options"]["window_size"]
    (kept, oldest), held = values.get("memory", ([], 0)), min(count, size)
    ids = [*window["ids"][:held], *kept, None]
    gap = np.full(-(-size // TILE) * TILE - held if kept else 0, -1)
    places = np.r_[:held, gap, held : held + len(kept)].astype(np.int64)
    retention = np.r_[is_hard[:held], np.ones(len(ids))][: len(ids) - 1]
    retention[[id is None for id in ids[:-1]]] = -1
    index = {
        "count": count,
        "number": count + window["number_offset"],
        "oldest": oldest % max(len(kept), 1),
        "has_numeric_ids": window["has_numeric_ids"],
        "ids": [ids[place] for place in places],
        "rows": _placed(np.vstack([votes, retention, 0 * retention]).T, places, 0).T,
    }
    return index, places


def _placed(rows: Any, places: Slots, blank: float) -> Any:
    return np.pad(rows, [(0, 1), (0, 0)], constant_values=blank)[places]


def _classes(window: Part, weights: Floats, table: Floats) -> Part:
    count = len(window["labels"])
    return {
        "labels": window["labels"],
        "review_at": window.get("review_at", 0),
        "credits": [*window.get("credits", []), *[0] * count][:count],
        "first_ids": [*window["first_ids"], *[0] * count][:count],
        "weights": weights,
        "late_weights": np.zeros((20, 19)),
        "baseline_weights": weights,
        "word_table": np.zeros((0, 0)),
        "runs": [2**40, -1],
        "selected_hits": [1.0, 1.0],
        "table": table,
    }


def _sparse(values: Part, arrays: Part) -> Part:
    index, places = _index(values, values["rows"], arrays["votes"], arrays["is_hard"])
    lengths = np.r_[np.diff(arrays["starts"]), 0][places]
    index |= {name: arrays[name] for name in ("indices", "values")}
    index |= {"starts": np.r_[0, lengths.cumsum()], "mapped": _placed(arrays["mapped"], places, 0)}
    embedding = {name: arrays[name] for name in ("columns", "names", "totals")}
    embedding |= {name: {"pairs": arrays[name]} for name in ("judged_pairs", "implied_pairs")}
    vocabulary = values["vocabulary"]
    return {
        "index": index,
        "embedding": embedding | {"random": values["random"], "weight": values["usual_weight"]},
        "schema": {
            "places": vocabulary,
            "width": vocabulary["width"],
            "witnesses": arrays["witnesses"],
            "units": {"sizes": []},
        },
        "head": _classes(values["window"], arrays["weights"], arrays["classes"]),
    }


def _dense(values: Part, arrays: Part) -> Part:
    count, width = int(arrays["tally"][_ROWS]), arrays["raw"].shape[1]
    held = min(count, values["options"]["window_size"])
    memory = arrays.get("memory", np.empty((0, 2 + width)))
    votes = np.hstack([arrays["votes"][:, :held], memory[:, :2].T])
    index, places = _index(values, count, votes, arrays.get("is_hard", np.ones(0)))
    index["raw"] = _placed(np.vstack([arrays["raw"][:held], memory[:, 2:]]), places, np.nan)
    components, index["units"] = _searched_map(values, arrays)
    index["view"] = {"components": components}
    schema = {
        "features": values["features"],
        "digit_columns": [],
        "sparsity": {"last": [], "count": 0, "most_named": 0},
        "has_forgotten": "forgotten" in arrays,
        "admission": values["admission"] | {"recorded_until": values["events"]},
        "categories": {"waiting": values["categories"]},
        "witnesses": {"table": arrays["witnesses"]},
    }
    core = {"index": index, "schema": schema}
    if "solve_counts" in values:
        weights = _two_more_voters(arrays.get("vote.weights", np.zeros((15, 11))))
        core["head"] = {"weights": weights, "usual_error": float(arrays["errors"][1])}
        core["head"] |= {"baseline_weights": weights, "late_weights": 0 * weights}
        core["head"] |= dict.fromkeys(("errors", "unordered_errors", "late_errors"), _NO_VALUES)
        core["guard"] = _guard(values["events"], values["solve_counts"], width)
    else:
        table = arrays.get("vote.classes", np.zeros((0, 4 + 2 * width)))
        core["head"] = _classes(
            values["window"], arrays.get("vote.weights", first_weights()), table
        )
    if "euclidean_vote.weights" in arrays:
        own = arrays["euclidean_vote.weights"]
        core["head"]["baseline_weights"] = (
            _two_more_voters(own) if "solve_counts" in values else own
        )
    if "contest" in values:
        return core | _contest(values, arrays)
    core["embedding"] = (_rca if "pool" in arrays else _linear)(values, arrays)
    if "solve_counts" in values:
        core["embedding"]["scalars"][-3:] = arrays["errors"]
    return core


def _two_more_voters(weights: Floats) -> Floats:
    return np.pad(weights, [(0, 4), (0, 2)])


def _searched_map(values: Part, arrays: Part) -> tuple[Floats, Floats]:
    """Return the map and the units that the next prediction would have used."""
    components, units = arrays["components"], arrays["columns"][:2]
    if "voting" not in values:
        return components, units
    if "pool" in arrays and "gathered" in arrays:
        components = arrays["gathered"] @ components
    old, (center, scale) = (
        arrays["vote.components"],
        (arrays[f"vote.{n}"] for n in ("center", "scale")),
    )
    is_wide, new = old.dtype == np.float32, components * arrays["tally"][_WINDOW_SCALE]
    with np.errstate(all="ignore"):
        drift, stretch = np.abs(units[0] - center) / units[1], scale / units[1] - 1
        before = old if is_wide else old * units[1]
        moved = np.square(before - new * units[1]).sum() / np.square(new * units[1]).sum()
        if is_wide:
            is_near = moved + np.mean(stretch**2) + np.minimum(drift**2, 1).mean() <= 0.12**2
        else:
            lag = 0.12 if "solve_counts" in values else 0.04
            is_near = moved <= lag**2 and (np.abs(stretch) <= 0.25).all() and (drift <= 1).all()
    if values["voting"]["is_due"] and not is_near:
        return components, units
    return (old / scale if is_wide else old) / arrays["tally"][_WINDOW_SCALE], np.array(
        [center, scale]
    )


def _embedding(arrays: Part) -> Part:
    scalars = _padded(arrays["tally"], 18)
    scalars[_USUAL_WEIGHT] = scalars[_USUAL_WEIGHT] or 1.0
    return {
        "components": arrays["components"],
        "columns": _padded(arrays["columns"], COLUMN_ROWS),
        "distance_stats": _padded(arrays["gauges"], 7),
        "scalars": np.r_[scalars[_SCALARS], 0, 0, 0],
        "own_view": {},
    }


def _chunklets(values: Part, arrays: Part, width: int) -> Part:
    names = values.get("chunklets", [])
    return {"names": names, "table": np.reshape(arrays.get("chunklets", []), (len(names), width))}


def _rca(values: Part, arrays: Part) -> Part:
    embedding = _embedding(arrays)
    embedding |= {n: arrays[n] for n in ("overall", "scatters", "deviations", "pending", "pool")}
    if "gathered" in arrays:
        embedding["components"] = arrays["gathered"] @ arrays["components"]
    embedding["chunklets"] = _chunklets(values, arrays, len(arrays["overall"]))
    return embedding | ({"solved_ridge": arrays["ridge"]} if "ridge" in arrays else {})


def _linear(values: Part, arrays: Part) -> Part:
    """Its last few narrow steps are dropped. They had not reached the map that it served."""
    rank, width = arrays["components"].shape
    steps = [arrays.get(name, np.empty((0, rank), np.float32)) for name in ("pulls", "pushes")]
    return _embedding(arrays) | {
        "gradient": arrays["tilt"],
        "has_row_last": False,
        "accumulated": np.array([_padded(each, max(map(len, steps))) for each in steps]),
        "block": {"terms": arrays["steps"]} if "steps" in arrays else {},
        "last_points": _chunklets(values, arrays, width),
    }


def _guard(events: int, counts: dict[str, int], width: int) -> Part:
    return {
        "champion": _LIVE,
        "rule": "",
        "counts": dict.fromkeys(_COUNTED, 0) | counts,
        "changes": [],
        "board": {"tests": np.zeros(3), "gaps": np.zeros((3, 6, 6))}
        | dict.fromkeys(("hits", "soft_hits"), np.zeros((3, 6))),
        "pairs": {
            "points": np.empty((0, 2, width)),
            "notes": np.empty((0, 2)),
            "tested": 0,
            "live": {},
        },
        "rules": {},
        "results": [],
        "stats": np.zeros((6, 7, 3)),
        "units": [1.0, 1.0],
        **{name: {} for name in ("euclidean", "standardized", "snapshot", "solved", "challenger")},
        **dict.fromkeys(("look_at", "reviewed_at", "copy_at", "recovering_until"), events),
    }


def _contest(values: Part, arrays: Part) -> Part:
    """Keep as the live map the learner that was served, or else the best stepwise one."""
    contest, served = values["contest"], values["contest"]["served"]
    own = {
        name: {
            key.split(".")[1]: array for key, array in arrays.items() if key.startswith(f"{name}.")
        }
        for name in values["candidates"]
    }

    def merit(name: str) -> tuple[bool, bool, float]:
        score = arrays["board.merits"][0, _CANDIDATES.index(name)]
        return name == served, own[name]["tally"][_CLOCK] > 0, score

    best = max((name for name in _STEPWISE if name in own), key=merit)
    live = "rca" if served == "rca" else best
    chunklets = {key: array for key, array in own.get("itml", {}).items() if key == "chunklets"}
    embedding = _linear(values["candidates"].get("itml", {}), own[best] | chunklets)
    embedding["columns"][: len(arrays["columns"])] = arrays["columns"]
    embedding["columns"][Column.ACTIVE] = own[best]["columns"][Column.ACTIVE]
    if live == "rca":
        embedding |= {
            "components": arrays["components"],
            "distance_stats": _padded(arrays["gauges"], 7),
        }
        embedding["scalars"][_SCALARS.index(_TARGET_NORM)] = 0
    elif served != live:
        embedding["champion"] = arrays["components"]
        embedding["own_view"] = {"components": embedding["components"]}

    names = ["euclidean", "standardized", live, "kept", "solved", "challenger"]
    ids = [_CANDIDATES.index(name) for name in names]
    guard = _guard(values["events"], contest["counts"], arrays["raw"].shape[1])
    guard |= {"champion": names.index(served), "rule": live, "changes": contest["changes"]}
    guard |= {"copy_at": contest["keep_at"], "recovering_until": contest["wary_until"]}
    guard["rules"] = {
        "recent_switches": contest["judge"]["recent_switches"],
        "snapshot_accuracy": contest["judge"]["kept_accuracy"],
    }
    guard["board"] = {
        "tests": arrays["board.tests"],
        "hits": arrays["board.hits"][:, ids],
        "soft_hits": arrays["board.merits"][:, ids],
        "gaps": arrays["board.gaps"][:, ids][:, :, ids],
    }
    guard["monitor"] = {"errors": arrays.get("errors", np.empty(0, np.uint8)), "waiting": []}
    if "resting_kept" in arrays:
        guard["snapshot"] = {"components": arrays["resting_kept"]}
    for place, name in enumerate(names):
        if name in own and place != _LIVE:
            components, guard["stats"][place] = (
                own[name]["components"],
                _padded(own[name]["gauges"], 7),
            )
            if place < _LIVE:
                components = (components if components.ndim == 1 else components.diagonal())[None]
                guard["units"][place] = float(own[name]["tally"][_TARGET_NORM]) or 1.0
            guard["snapshot" if name == "kept" else name] = {"components": components}
    return {"embedding": embedding, "guard": guard}


def _solves(values: Part, arrays: Part) -> Part:
    def notes(name: str) -> Floats:
        return _padded(arrays[name].T, 5).T

    sample = {
        "rows": arrays["sample_rows"],
        "notes": notes("sample_notes"),
        "added": values["added"],
    }
    solves = {"sample": sample, "start_at": values["start_at"], "due": values["due"]}
    if values["due"] is not None:
        solves |= {
            "rows": arrays["job_rows"],
            "notes": notes("job_notes"),
            "start": arrays["job_start"],
        }
    return solves
