"""How far each source has been read."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TopicPosition:
    """The next offset to read in each partition of a topic, with Kafka's `id` for the topic."""

    id: str | None
    offsets: list[int]
    epochs: dict[int, int] = field(
        default_factory=dict
    )  # by partition: its leader's, at the offset
    read_at: float | None = None  # for a topic of items: when it was last read to its end


@dataclass
class FilePosition:
    """How many records of a file were read, with digests of the first of them and of them all."""

    path: str | None
    columns: dict[str, Any] | None
    first: str
    digest: str = ""
    records: int = 0
