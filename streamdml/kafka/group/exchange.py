"""What a worker's learners take from the rest of the group after each round."""

import math
import time
from typing import Any

from streamdml.kafka.group.outcome import Outcome
from streamdml.kafka.group.partitions import AssignedPartitions
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.stream.shard import take_back

_PATIENCE_SECONDS = 120  # The others may be compiling for the first time.


class Exchange:
    def __init__(self, state: StateTopic, assigned: AssignedPartitions) -> None:
        self._state, self._assigned = state, assigned
        self._taken: dict[Any, int] = {}  # the serials of the shares that were taken back
        self._wait_until = math.inf

    @property
    def is_awaited(self) -> bool:
        """Labels wait for a first sample of each partition, or a replay could be over by then."""
        return time.monotonic() < self._wait_until

    def start_anew(self) -> None:
        self._taken = {}

    def run(self, outcome: Outcome) -> None:
        """Only news is taken back, or a partition that has gone quiet would pull for ever."""
        shares, shards = outcome.shares, self._assigned.learning()
        serials = {part: self._state.entries[part].serial for part in shares}
        news = [shares[part] for part in shares if self._taken.get(part) != serials[part]]
        if news and (len(shares) > 1 or shards.keys() != shares.keys()):
            take_back([shard.learner for shard in shards.values()], news)
            for part, shard in shards.items():
                others = [share for other, share in shares.items() if other != part]
                shard.meet(others, list(shares.values()))
        self._taken = serials
        if self.is_awaited:
            self._wait_until = min(self._wait_until, time.monotonic() + _PATIENCE_SECONDS)
            behind = self._assigned.behind()
            if behind is not None and behind <= outcome.heard_from:
                self._wait_until = 0
