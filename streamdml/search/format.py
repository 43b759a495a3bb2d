"""The saved ranker's format, and its migrations."""

import functools
import json
from collections import defaultdict
from typing import Any

import numpy as np

from streamdml.base.storage import Format, State, key_from_json
from streamdml.search.join import UNTIMED, Timeline, packed


def _with_timelines(state: State) -> State:
    """Version 2 had a deadline for each wait, by that event's own time."""
    saved, seconds = state.values["join"], state.values["options"]["join_window"]
    timelines = defaultdict[str, Timeline](functools.partial(Timeline, seconds))
    sources = {key_from_json(id): UNTIMED for id, _, _ in saved["open"]}
    for source, deadlines in saved["deadlines"].items():
        timeline = timelines[source]
        for deadline, _, is_click, key in sorted(deadlines, key=lambda each: each[1]):
            id = key_from_json(key)
            if is_click:
                timeline.early.setdefault(id, timeline.events)
            elif sources.get(id) == UNTIMED:
                sources[id] = source
                timeline.unlearned[id] = timeline.open[id] = timeline.events
            timeline.advance(deadline - seconds)
    for id in (id for id, source in sources.items() if source == UNTIMED):
        timeline = timelines[UNTIMED]
        timeline.unlearned[id] = timeline.open[id] = timeline.events
        timeline.advance(None)
    join = {
        "open": [id for id, _, _ in saved["open"]],
        "early": saved["early"],
        "timelines": {source: each.to_json() for source, each in timelines.items()},
        "duplicates": saved["counts"][1],
    }
    impressions = [[*rest, sources[key_from_json(id)]] for id, *rest in saved["open"]]
    arrays = {"done_early": np.zeros(len(state.arrays["done"]), np.bool_)} | state.arrays
    return State(state.values | {"join": join}, arrays | {"impressions": packed(impressions)})


# Where version 4 keeps each array of version 3.
_DECLARED = (
    {"served": "components", "rivals": "cross_fit.incumbents", "units": "units.table"}
    | {"is_served": "click_model.is_used", "served_weights": "click_model.weights"}
    | {"rates": "click_model.rates", "prior": "cross_fit.prior", "maps": "cross_fit.maps"}
    | {key: f"cross_fit.guard.{key}" for key in ("curve", "evidence")}
    | {key: f"cross_fit.clusters.{key}" for key in ("leaders", "leader_buckets", "bucket_counts")}
)


def _with_declared_parts(state: State) -> State:
    """Version 3 had flat names. What version 1 lacked was still left out, and is now filled in."""
    values = state.values | state.values["counts"]
    arrays: dict[str, Any] = {"numbers": np.empty(0), **state.arrays}
    if "twins" in values:
        arrays = {
            "leaders": np.empty((0, min(arrays["prior"].shape[1], 128))),
            "leader_buckets": np.empty(0, np.int64),
            "bucket_counts": np.zeros(4096),
            "remembered": np.empty(0),
        } | arrays
        clusters = {"remembered": arrays.pop("remembered").tolist()}
        values["cross_fit"] = values.pop("twins") | {"guard": {}, "clusters": clusters}
    if "precisions" in arrays:
        values |= {"click_model": {"of_new": {}, "of_all": {}}, "units": {}}
        for name in ("precision", "information"):
            fits = arrays.pop(f"{name}s")
            arrays[f"click_model.of_new.{name}"], arrays[f"click_model.of_all.{name}"] = fits

    def whole(example: list[Any]) -> list[Any]:
        return [*example, *([], [], None, None, None, None, None)[len(example) - 4 :]]

    impressions = json.loads(arrays["impressions"].tobytes())
    arrays["impressions"] = packed([[whole(example), *rest] for example, *rest in impressions])
    early = [[*click, *(None, 1.0)[len(click) - 4 :]] for click in values["join"]["early"]]
    values["join"] = values["join"] | {"early": early}
    values["pending"] = list(map(whole, values["pending"]))
    return State(values, {_DECLARED.get(name, name): each for name, each in arrays.items()})


_MIGRATIONS = {2: _with_timelines, 3: _with_declared_parts}
FORMAT = Format(kind="ranker", version=4, title="saved ranker", migrations=_MIGRATIONS)
