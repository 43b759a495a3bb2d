"""How far each source has been read."""

from dataclasses import dataclass, field
from typing import Any

NO_EPOCH = -1


@dataclass
class TopicPosition:
    """The next offset to read in each partition of a topic, with Kafka's `id` for the topic."""

    id: str | None
    offsets: list[int]
    epochs: list[int] = field(default_factory=list)  # of each leader, at that offset, if known
    read_at: float | None = None  # for a topic of items: when it was last read to its end

    def epoch(self, partition: int) -> int:
        return self.epochs[partition] if partition < len(self.epochs) else NO_EPOCH

    def move(self, partition: int, offset: int, epoch: int) -> None:
        self.epochs += [NO_EPOCH] * (partition + 1 - len(self.epochs))
        self.offsets[partition], self.epochs[partition] = offset, epoch


@dataclass
class FilePosition:
    """How many records of a file were read, with digests of the first of them and of them all."""

    path: str | None
    columns: dict[str, Any] | None
    first: str
    digest: str = ""
    records: int = 0
