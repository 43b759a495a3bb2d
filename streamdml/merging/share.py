"""What a learner tells the others, and how several of those are lined up."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdml.features import Features
from streamdml.storage import State
from streamdml.validation.values import Floats


class Share(NamedTuple):
    """Its size does not grow with the stream. `weight` is its say in an average."""

    features: Features
    values: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    weight: float = 1.0

    def table(self, name: str, features: Features, blank: float = 0.0) -> Floats:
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


def all_features(features: Features, shares: Sequence[Share]) -> Features:
    """Return `features`, and after them any that only the shares have."""
    return features.with_names(share.features.names for share in shares)
