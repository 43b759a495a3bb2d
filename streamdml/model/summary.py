"""The model summaries that a group's partitions exchange after each round."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.features import Features
from streamdml.storage import State
from streamdml.validation.values import Floats


class ModelSummary(NamedTuple):
    """What one model has learned, in a size that does not grow with the stream.

    `weight` is its weight in an average. The group sets it, and it is not saved.
    """

    features: Features
    values: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    weight: float = 1.0

    def aligned(self, name: str, features: Features, blank: float = 0.0) -> Floats:
        """Return an array whose last axis has all of `features`, in the order of their rows."""
        array = self.arrays[name]
        if self.features.columns == features.columns:
            return array
        table = np.full((*array.shape[:-1], features.width), blank)
        table[..., [features.positions[column] for column in self.features.columns]] = array
        return table

    def to_state(self) -> State:
        return State(self.values | {"features": self.features.to_json()}, self.arrays)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Features.from_json(state.values["features"]), state.values, state.arrays)


class Round(NamedTuple):
    """The group's summaries at the end of a round, as one partition's model gets them."""

    changed: Sequence[ModelSummary]  # since the last round, which may include its own
    everyone: Sequence[ModelSummary]
    others: Sequence[ModelSummary]  # all but its own
    cache: dict[Hashable, Any]  # for an average that all of a worker's models need


def all_features(features: Features, summaries: Sequence[ModelSummary]) -> Features:
    """Return `features`, and after them any that only the summaries have."""
    return features.with_names(summary.features.names for summary in summaries)
