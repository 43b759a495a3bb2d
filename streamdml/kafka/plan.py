"""What a consumer was asked to do."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamdml.errors import StreamError
from streamdml.kafka.answers import Answers
from streamdml.kafka.cluster import Cluster, Layout
from streamdml.kafka.dead_letters import DeadLetters
from streamdml.kafka.errors import Unavailable, absent
from streamdml.stream.decoder import Decoder

_log = logging.getLogger("streamdml")


@dataclass(frozen=True)
class Plan:
    """The checked arguments of `consume` that both kinds of loop need."""

    topics: Sequence[str]
    group: str  # empty for a replica, which joins none
    checkpoint_every: float
    decoder: Decoder
    cluster: Cluster
    dead_letters: str | Path  # a topic or a file
    skip_lost: bool
    until_idle: float | None = None
    items: str | None = None
    start: str | float = "earliest"
    dedupe: bool = False
    predictions: str | None = None
    waiting: tuple[int | None, float | None] = None, None  # for `Checkpoint.limit_waiting`

    def is_idle_after(self, seconds: float) -> bool:
        """Tell whether the run is to end, if nothing has come for this long."""
        return self.until_idle is not None and seconds > self.until_idle

    def new_dead_letters(self) -> DeadLetters:
        return DeadLetters(self.cluster, self.dead_letters)

    def new_answers(self) -> Answers:
        return Answers(self.cluster, self.predictions)

    @property
    def joins_topics(self) -> bool:
        """Whether in a group, the topics' partitions of one number share a learner."""
        return self.predictions is not None and len(self.topics) > 1

    def prepare(self, records: Sequence[Any]) -> None:
        self.decoder.prepare(self.decoder.value_of(each) or each.key for each in records)

    @property
    def all_topics(self) -> list[str]:
        return [*self.topics, *filter(None, [self.items])]

    def require(self, topics: Sequence[str]) -> dict[str, Layout]:
        """Return the topics' layouts. A missing one is waited for, unless the run is to end."""
        layouts = self.cluster.layouts(topics)
        if missing := [topic for topic in topics if topic not in layouts]:
            raise (Unavailable if self.until_idle is None else StreamError)(absent(missing))
        return layouts

    def face_gap(self, what: str) -> None:
        """Raise over records that were lost, or with `skip_lost` only warn."""
        if not self.skip_lost:
            raise StreamError(f"{what}. To carry on regardless, start again with --skip-lost")
        _log.warning("%s; carrying on from what is left", what)
