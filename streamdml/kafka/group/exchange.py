"""What a worker's learners take from the rest of the group after each round."""

import math
import time
from typing import Any

from streamdml.kafka.group.outcome import Outcome
from streamdml.kafka.group.partitions import AssignedPartitions
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.stream.shard import exchange

_PATIENCE_SECONDS = 120  # The others may be compiling for the first time.


class Exchange:
    """A worker's side of the exchange of model summaries."""

    def __init__(self, state: StateTopic, assigned: AssignedPartitions) -> None:
        self._state, self._assigned = state, assigned
        self._adopted: dict[Any, int] = {}  # the serials of the summaries that were adopted
        self._wait_until = math.inf

    @property
    def is_awaited(self) -> bool:
        """Whether labels still wait for a first sample of each partition.

        Without that wait, a replay could be over before any sample came.
        """
        return time.monotonic() < self._wait_until

    def start_anew(self) -> None:
        self._adopted = {}

    def run(self, outcome: Outcome) -> None:
        """Adopt the summaries that have changed.

        An idle partition's summary would otherwise pull the mean toward itself for ever.
        """
        summaries, shards = outcome.summaries, self._assigned.learning()
        serials = {part: self._state.entries[part].serial for part in summaries}
        changed = [
            summaries[part] for part in summaries if self._adopted.get(part) != serials[part]
        ]
        if changed and (len(summaries) > 1 or shards.keys() != summaries.keys()):
            exchange(shards, summaries, changed)
        self._adopted = serials
        if self.is_awaited:
            self._wait_until = min(self._wait_until, time.monotonic() + _PATIENCE_SECONDS)
            behind = self._assigned.behind()
            if behind is not None and behind <= outcome.heard_from:
                self._wait_until = 0
