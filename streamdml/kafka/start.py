"""Where a new state starts to read its topics."""

import contextlib
from datetime import datetime
from typing import Any

from streamdml.base.validation.times import checked_time
from streamdml.errors import InputError, brief
from streamdml.kafka.errors import attempting
from streamdml.kafka.plan import Plan
from streamdml.kafka.reader import every_partition
from streamdml.stream.positions import TopicPosition

Start = str | float | datetime
_ASK_MS = 10_000


def checked_start(start: Any) -> str | float:
    """Return "earliest", "latest", or seconds since 1970."""
    if start in ("earliest", "latest"):
        return str(start)
    with contextlib.suppress(InputError):
        if (seconds := checked_time(start)) is not None and seconds >= 0:
            return seconds
    raise InputError(
        "start is earliest, latest, or a time such as 2026-01-31T12:00:00Z or 1769860800, not "
        + brief(start)
    )


def start_positions(plan: Plan) -> dict[str, TopicPosition]:
    """Return the positions of the topics that exist. Any other is read from its beginning."""
    cluster, start = plan.cluster, plan.start
    layouts = {} if start == "earliest" else cluster.layouts(plan.topics)
    if not layouts:
        return {}
    parts = every_partition(layouts)
    action = f"read {', '.join(plan.topics)}"
    with attempting(action), contextlib.closing(cluster.new_consumer()) as asker:
        offsets = dict(asker.end_offsets(parts, _ASK_MS))
        if not isinstance(start, str):
            found = asker.offsets_for_times(dict.fromkeys(parts, round(1000 * start)), _ASK_MS)
            offsets |= {part: at.offset for part, at in found.items() if at is not None}
    return {
        topic: TopicPosition(layout.id, [offsets[part] for part in parts if part.topic == topic])
        for topic, layout in layouts.items()
    }
