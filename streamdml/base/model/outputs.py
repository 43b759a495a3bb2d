"""What a model returns for an event."""

from typing import Any, NamedTuple

from streamdml.base.model.events import Origin


class Baselines(NamedTuple):
    """What two simpler methods predicted for a row of a sample, which stands for `rows` rows."""

    rows: int
    plain_vote: Any  # of the window, under standardised Euclidean distance or the exact cosine
    same_vote: Any = None  # the learner's own vote and memory under that distance, if it has them


class Scored(NamedTuple):
    """A labelled row's target, and what was predicted for it before it was learned."""

    target: Any
    prediction: Any
    baselines: Baselines | None = None


class Applied(NamedTuple):
    """How many events to count as applied. Without this it is 1, but some wait for others."""

    events: int


class Rejection(NamedTuple):
    """An event that was held back when it was read, and has been refused since."""

    origin: Origin
    fields: dict[str, Any]
    reason: str


Output = Scored | Applied | Rejection
