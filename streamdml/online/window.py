"""The labels and ids of a learner's window. Its numbers live in the compiled arrays."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from streamdml import limits
from streamdml.storage import key_from_json, key_to_json


class Neighbors(NamedTuple):
    """Rows of the window, nearest first."""

    ids: list[Hashable]
    labels: list[Hashable]
    distances: list[float]


class Window:
    """The id of each row in a window, and the integer code of each label."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.ids: list[Hashable] = []
        self.labels: list[Hashable] = []
        self.codes: dict[Hashable, int] = {}

    def require_room(self, labels: Iterable[Hashable]) -> None:
        count = len(self.codes) + len({label for label in labels if label not in self.codes})
        limits.require_within(count, limits.MOST_CLASSES, "classes")

    def add(self, number: int, label: Hashable, id: Hashable | None) -> int:
        """Record row `number`, and return its label's code. A row with no id gets its number."""
        name = number if id is None else id
        try:
            self.ids[number % self.size] = name
        except IndexError:
            self.ids.append(name)
        try:
            return self.codes[label]
        except KeyError:
            return self.code(label)

    def add_peer_rows(self, slots: list[int], labels: list[Hashable]) -> list[int]:
        """Record peer rows, and return their labels' codes. Only these rows have no id."""
        self.ids += [None] * (max(slots) + 1 - len(self.ids))
        for slot in slots:
            self.ids[slot] = None
        return list(map(self.code, labels))

    def code(self, label: Hashable) -> int:
        if label not in self.codes:
            self.codes[label] = len(self.labels)
            self.labels.append(label)
        return self.codes[label]

    def to_json(self) -> dict[str, Any]:
        return {
            "ids": [key_to_json(id) for id in self.ids],
            "labels": [key_to_json(label) for label in self.labels],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], size: int) -> Self:
        window = cls(size)
        window.ids = [key_from_json(id) for id in saved["ids"]]
        window.labels = [key_from_json(label) for label in saved["labels"]]
        window.codes = {label: code for code, label in enumerate(window.labels)}
        return window
