"""The model summaries that a group's partitions exchange after each round."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.storage import State, compacted, expanded, key_from_json
from streamdml.base.validation.values import Floats


class ModelSummary(NamedTuple):
    """What one model has learned, in a size that does not grow with the stream.

    `weight` is its weight in an average. The group sets it, and it is not saved. Nor are the
    names that are `erased`: those of rows that have been forgotten since it was made.
    """

    features: Features
    values: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    weight: float = 1.0
    erased: Collection[Hashable] = ()

    @property
    def is_empty(self) -> bool:
        """Whether it has neither a feature nor a request to forget."""
        return not self.features.width and "forgotten" not in self.arrays

    def names(self) -> list[Hashable]:
        return [name for name in self.features.names if name not in self.erased]

    def aligned(self, name: str, features: Features, blank: float = 0.0) -> Floats:
        """Return an array whose last axis has `features`, in the order of their rows."""
        return features.aligned(self.arrays[name], self.features, blank)

    def established_names(self) -> list[Hashable]:
        """Return its features but for the provisional ones, which the group does not take on."""
        provisional = set(map(key_from_json, self.values.get("provisional", ())))
        return [name for name in self.names() if name not in provisional]

    def to_state(self) -> State:
        return compacted(State(self.values | {"features": self.features.to_json()}, self.arrays))

    @classmethod
    def from_state(cls, state: State) -> Self:
        values, arrays = expanded(state)
        return cls(Features.from_json(values["features"]), values, arrays)


class Round(NamedTuple):
    """The group's summaries at the end of a round, as one partition's model gets them."""

    changed: Sequence[ModelSummary]  # since the last round, which may include its own
    everyone: Sequence[ModelSummary]
    others: Sequence[ModelSummary]  # all but its own
    cache: dict[Hashable, Any]  # for an average that all of a worker's models need


def all_features(features: Features, summaries: Sequence[ModelSummary]) -> Features:
    """Return `features`, and after them any that only the summaries have."""
    features = features.with_names(summary.established_names() for summary in summaries)
    return features if features.width else features.with_names(s.names() for s in summaries)
