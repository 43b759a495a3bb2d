"""How far each source has been read."""

from dataclasses import dataclass
from typing import Any


@dataclass
class TopicPosition:
    """The next offset to read in each partition of a topic, with Kafka's `id` for the topic."""

    id: str | None
    offsets: list[int]


@dataclass
class FilePosition:
    """How many records of a file were read, with digests of the first of them and of them all."""

    path: str | None
    columns: dict[str, Any] | None
    first: str
    digest: str = ""
    records: int = 0
