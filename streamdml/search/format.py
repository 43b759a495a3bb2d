"""The saved ranker's format, and its migrations."""

import functools
from collections import defaultdict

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


FORMAT = Format(kind="ranker", version=3, title="saved ranker", migrations={2: _with_timelines})
