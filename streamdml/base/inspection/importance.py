"""Which features a metric relies on."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from streamdml.base.linalg import lengths
from streamdml.base.metric import Metric
from streamdml.base.validation.values import Floats


class Importance(NamedTuple):
    """How much one feature counts in a metric."""

    position: int
    name: Hashable
    weight: float  # the distance that one unit of this feature makes, all else equal
    share: float  # of the squared distance between points a typical step apart in every feature


def scaled_components(metric: Metric) -> Floats:
    """Return L on features in units of their typical spread, if the metric knows it."""
    scales = metric.feature_scales
    return metric.components if scales is None or not scales.any() else metric.components * scales


def importances(metric: Metric) -> list[Importance]:
    """Rank the features, those that count most first."""
    weights, steps = lengths(metric.components), lengths(scaled_components(metric))
    shares = np.square(steps / (lengths(steps[:, None])[0] or 1.0))
    names = metric.feature_names or range(len(shares))
    return [
        Importance(position, names[position], float(weights[position]), float(shares[position]))
        for position in np.argsort(-shares, kind="stable").tolist()
    ]
