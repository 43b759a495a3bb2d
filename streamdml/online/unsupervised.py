"""What the River transformers that take no labels have in common."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from streamdml.base.features import Features, Point
from streamdml.base.storage import Format
from streamdml.base.storage.saved import Codec, Saved
from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats
from streamdml.online.estimator import JournaledEstimator
from streamdml.online.migrations.pickles import transformer_pickle
from streamdml.online.union import NumberedOutputs


class MapCore(Saved, abc.ABC):
    """All that such a transformer has learned. It takes rows that have been checked."""

    saved = {"features": Codec(Features.to_json, Features.from_json)}
    features = Features()

    @abc.abstractmethod
    def learn(self, features: Features, rows: Floats) -> None:
        """Learn from rows, and take on their `features`, which begin with its own."""

    @abc.abstractmethod
    def map(self, features: Features, rows: Floats) -> Floats: ...

    def read(self, X: Any) -> tuple[Features, Floats]:
        features = self.features.including(X)
        return features, features.rows(X)

    def read_one(self, x: Point) -> tuple[Features, Floats]:
        row = self.features.complete_row(x)
        return self.read([x]) if row is None else (self.features, row[None])


AnyMapCore = TypeVar("AnyMapCore", bound=MapCore)


class UnsupervisedMap(JournaledEstimator[AnyMapCore], NumberedOutputs):
    """A transformer whose points are dicts or vectors."""

    _format = Format(kind="transformer", version=1, title="transformer")

    def learn_one(self, x: Point) -> None:
        """Learn from a point: a dict or a vector."""
        with self._journal.lock:
            self._journal.apply(type(self._core).learn, *self._core.read_one(x))

    def learn_many(self, X: Any) -> None:
        """Learn from each row of a frame or a 2-D array. One bad row refuses them all."""
        with self._journal.lock:
            features, rows = self._core.read(X)
            self._journal.apply_batch(rows.nbytes, type(self._core).learn, features, rows)

    def transform_one(self, x: Point) -> dict[Any, float]:
        """Return the mapped point, keyed 0, 1, ..., after any `prefix`."""
        with self._journal.lock:
            return keyed(self._core.map(*self._core.read_one(x))[0].tolist(), self.prefix)

    def transform_many(self, X: Any) -> Any:
        """Map each row: to a frame for a frame, and else an array."""
        with self._journal.lock:
            mapped = self._core.map(*self._core.read(X))
        return frames.table_like(X, mapped, output_names(mapped.shape[1], self.prefix))

    def __setstate__(self, pickled: Any) -> None:
        super().__setstate__(transformer_pickle(pickled, self._format))


def output_names(count: int, prefix: str | None) -> Sequence[Hashable]:
    return range(count) if prefix is None else [f"{prefix}{n}" for n in range(count)]


def keyed(outputs: list[float], prefix: str | None) -> dict[Any, float]:
    return dict(zip(output_names(len(outputs), prefix), outputs, strict=True))
