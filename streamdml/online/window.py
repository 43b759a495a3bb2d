"""The labels and ids of a learner's window. Its numbers live in the compiled arrays."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

from streamdml.storage import key_from_json, key_to_json


class Neighbors(NamedTuple):
    """Rows of the window, nearest first."""

    ids: list[Hashable]
    labels: list[Hashable]
    distances: list[float]


class Window:
    def __init__(self, size: int) -> None:
        self.size = size
        self.rows = 0
        self.ids: list[Hashable] = []
        self.labels: list[Hashable] = []
        self.codes: dict[Hashable, int] = {}

    def add(self, label: Hashable, id: Hashable | None) -> int:
        """Note a new row, and return its label's code. A row with no id gets its number."""
        code = self.codes.get(label)
        if code is None:
            code = self.codes[label] = len(self.labels)
            self.labels.append(label)
        if id is None:
            id = self.rows
        if self.rows < self.size:
            self.ids.append(id)
        else:
            self.ids[self.rows % self.size] = id
        self.rows += 1
        return code

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "ids": [key_to_json(id) for id in self.ids],
            "labels": [key_to_json(label) for label in self.labels],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], size: int) -> Self:
        window = cls(size)
        window.rows = saved["rows"]
        window.ids = [key_from_json(id) for id in saved["ids"]]
        window.labels = [key_from_json(label) for label in saved["labels"]]
        window.codes = {label: code for code, label in enumerate(window.labels)}
        if len(window.ids) != min(window.rows, size):
            raise ValueError("the window's ids do not match its rows")
        return window
