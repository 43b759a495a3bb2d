"""What the River transformers that take no labels have in common."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any

from river import base

from streamdml.base.features import Features, Point
from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief


class UnsupervisedMap(base.MiniBatchTransformer):
    """Points are dicts or vectors. One that is refused leaves the model as it was."""

    prefix: str | None = None  # A pickle may lack it.

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = checked_prefix(prefix)
        self._features = Features()

    def learn_one(self, x: Point) -> None:
        """Learn from a point: a dict or a vector."""
        self._keep(*self._read_one(x))

    def learn_many(self, X: Any) -> None:
        """Learn from each row of a frame or a 2-D array. One bad row refuses them all."""
        self._keep(*self._read(X))

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return the mapped point, keyed 0, 1, ..., after any `prefix`."""
        return keyed(self._map(*self._read_one(x))[0].tolist(), self.prefix)

    def transform_many(self, X: Any) -> Any:
        """Map each row: to a frame for a frame, and else an array."""
        mapped = self._map(*self._read(X))
        return frames.table_like(X, mapped, output_names(mapped.shape[1], self.prefix))

    @abc.abstractmethod
    def _learn(self, features: Features, rows: Floats) -> None:
        """Learn from checked rows. `features` begin with those that are known already."""

    @abc.abstractmethod
    def _map(self, features: Features, rows: Floats) -> Floats: ...

    def _keep(self, features: Features, rows: Floats) -> None:
        self._learn(features, rows)
        self._features = features

    def _read_one(self, x: Point) -> tuple[Features, Floats]:
        row = self._features.complete_row(x)
        return self._read([x]) if row is None else (self._features, row[None])

    def _read(self, X: Any) -> tuple[Features, Floats]:
        features = self._features.including(X)
        return features, features.rows(X)


def checked_prefix(prefix: Any) -> str | None:
    if not isinstance(prefix, str | None):
        raise InputError(f"prefix must be text or None, not {brief(prefix)}")
    return prefix


def output_names(count: int, prefix: str | None) -> Sequence[Hashable]:
    return range(count) if prefix is None else [f"{prefix}{n}" for n in range(count)]


def keyed(outputs: list[float], prefix: str | None) -> dict[Any, float]:
    return dict(zip(output_names(len(outputs), prefix), outputs, strict=True))
