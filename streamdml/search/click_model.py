"""The click model that weighs the parts of a hybrid score, and the guard on each part."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.limits import MOST_RESULTS
from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats
from streamdml.search.regression import SoftmaxRegression


class Part(IntEnum):
    """What the click model has a weight for."""

    OWN = 0  # the user's own score
    INDEX_DISTANCE = 1
    LEARNED_DISTANCE = 2  # less the index's
    ITEM_BIAS = 3
    QUERY_ITEM_BIAS = 4
    ROCCHIO = 5  # the likeness to what was clicked for this query
    USER_EMBEDDING = 6
    HISTORY = 7  # whether the user has lately clicked or skipped this item

    @property
    def label(self) -> str:
        """Its name for users, which follows the keys of `explain`."""
        keys = {"ITEM_BIAS": "appeal", "QUERY_ITEM_BIAS": "memory", "USER_EMBEDDING": "taste"}
        return keys.get(self.name, self.name.lower())


PARTS = len(Part)
# Positions share a bias from each of these up to the next.
_POSITION_BINS = np.array([*range(10), 10, 12, 15, 20, 25, 30, 40, 50, 70, 100])
BINS = len(_POSITION_BINS)
_BIN_AT = np.searchsorted(_POSITION_BINS, np.arange(MOST_RESULTS), side="right") - 1
_PRIOR_MEANS = np.r_[0.15, np.zeros(PARTS - 1 + BINS)]
_PRIOR_DEVIATIONS = np.r_[0.15, 2, 2, 1, 1, 4, 1, 1, np.full(BINS, 3)]
# With no guard, each part has a usual weight until clicks say otherwise.
_TRUSTING_MEANS = np.r_[0.5, 0, 0, 0.5, 1, 0.5, 0.25, 1, np.zeros(BINS)]
_TRUSTING_DEVIATIONS = np.r_[0.15, 0.1, 0.1, 0.3, 0.3, 0.3, 0.1, 0.3, np.full(BINS, 3)]
ON_VECTORS = [Part.INDEX_DISTANCE, Part.LEARNED_DISTANCE, Part.ROCCHIO, Part.USER_EMBEDDING]
# The parts that also rank a query that was never asked. The others come from its own clicks.
_IS_GENERAL = np.arange(PARTS) <= Part.ITEM_BIAS
_COUNTED = slice(Part.ITEM_BIAS, Part.QUERY_ITEM_BIAS + 1)
_RATES_KEPT = 0.99999  # for each list
_FARTHEST = 4.0  # from its list's mean, for a part
# In standard errors: the lead at which a part comes to be used, and that at which it stops.
_USE_AT, _DROP_AT = 3.5, 1.5
_LEAST_OWN_WEIGHT = 0.05
_ORDER_CREDIT = 3.0  # An order that is known only by its clicks takes strong evidence to change.


class Judged(NamedTuple):
    """A list that had clicks."""

    parts: Floats  # (results, PARTS)
    held_out: Floats  # the same, with the item bias that the other fold of queries gives
    clicks: Floats  # each result's weight of clicks
    novelty: Floats  # 1 for a result that is new to the query, and falling with each showing


def position_bins(count: int) -> NDArray[np.intp]:
    return _BIN_AT[:count]


def _centered(parts: Floats) -> Floats:
    offsets: Floats = (parts - parts.sum(axis=0) / len(parts)).clip(-_FARTHEST, _FARTHEST)
    return offsets


class OwnWeight(NamedTuple):
    """What clicks say of the weight of the user's own score, beside the parts in use."""

    best: float
    error: float
    doubt: float  # the share of its prior variance that is left: 1 if scores only repeat positions
    fall: float  # the weight that would explain the whole fall in clicks down a list

    def from_clicks_alone(self) -> tuple[float, float]:
        """Return the best weight and its error, with the prior taken out."""
        known = max(1 - self.doubt, 1e-9)
        return (self.best - self.doubt * _PRIOR_MEANS[Part.OWN]) / known, self.error / known**0.5


def _own_weight(fit: SoftmaxRegression, held_back: NDArray[np.intp]) -> OwnWeight:
    (weights, errors), own = fit.without(held_back), fit.precision[Part.OWN]
    best, error = float(weights[Part.OWN]), float(errors[Part.OWN])
    # The regression of the positions' biases on the score, within lists.
    slope = own[PARTS:] @ weights[PARTS:] / (own[Part.OWN] + 1)
    return OwnWeight(best, error, (error / _PRIOR_DEVIATIONS[Part.OWN]) ** 2, best + slope)


class ClickModel(Saved):
    """A position-based model: a result's clicks are in proportion to `exp(bias + w · parts)`.

    It is fitted twice. The general parts get their weights from results that are new to their
    query, as elsewhere the query-item bias would stand in for them. The others get theirs from all.
    """

    saved = {
        "_of_new": Saved,
        "_of_all": Saved,
        "is_used": Array(PARTS, dtype=np.bool_),
        "weights": Array(PARTS),
        "rates": Array(2, BINS),
    }

    def __init__(self) -> None:
        self._of_new, self._of_all = (
            SoftmaxRegression(_PRIOR_MEANS, _PRIOR_DEVIATIONS) for _ in range(2)
        )
        self.is_used = np.zeros(PARTS, np.bool_)
        self.weights = _PRIOR_MEANS[:PARTS].copy()
        self.rates = np.zeros((2, BINS))  # each position's exposure, and its clicks

    @property
    def leads(self) -> Floats:
        """How far each part's weight is above 0, in standard errors."""
        return np.where(_IS_GENERAL, self._of_new.leads[:PARTS], self._of_all.leads[:PARTS])

    @property
    def own_weight(self) -> "OwnWeight":
        return _own_weight(self._of_new, np.flatnonzero(~self.is_used)[1:])

    def forget_vectors(self) -> None:
        for fit in (self._of_new, self._of_all):
            fit.forget(list(ON_VECTORS))
        self.is_used[ON_VECTORS], self.weights[ON_VECTORS] = False, 0

    def learn(self, lists: Sequence[Judged], guard: bool) -> None:
        sizes = np.array([len(each.parts) for each in lists])
        biases = np.eye(BINS)[np.concatenate([position_bins(size) for size in sizes])]
        X = np.c_[np.vstack([_centered(each.parts) for each in lists]), biases]
        held_out = np.c_[np.vstack([_centered(each.held_out) for each in lists]), biases]
        clicks = np.concatenate([each.clicks for each in lists])
        clicks *= min(clicks.sum() / (clicks @ clicks), 1)  # Heavy clicks are no more evidence.
        self._of_new.learn(
            held_out, clicks, np.concatenate([each.novelty for each in lists]), sizes
        )
        self._of_all.learn(X, clicks, np.ones(len(X)), sizes)

        leads = self.leads
        is_used = (leads > np.where(self.is_used, _DROP_AT, _USE_AT)) | (not guard)
        is_used[Part.ROCCHIO] = is_used[Part.QUERY_ITEM_BIAS] and leads[Part.ROCCHIO] > 0
        is_used[Part.OWN] = False
        held_back, self.is_used = np.flatnonzero(~is_used)[1:], is_used
        fits = [self._of_new, self._of_all]
        if not guard:
            fits = [fit.with_prior(_TRUSTING_MEANS, _TRUSTING_DEVIATIONS) for fit in fits]
        general, others = (fit.without(held_back)[0][:PARTS] for fit in fits)
        weights = np.where(_IS_GENERAL, general, others).clip(0) * is_used
        # Whatever the log cannot tell from position is credited to the user's order. The rest errs
        # on the high side, as it also decides among candidates that were never shown.
        own, error, doubt, fall = _own_weight(fits[0], held_back)
        credited = doubt**2 * _ORDER_CREDIT * fall + (1 - doubt**2) * (max(own, 0) + error)
        weights[Part.OWN] = max(credited, 0 if guard else own, _LEAST_OWN_WEIGHT)
        self.weights = weights

    def chances(self, parts: Floats) -> Floats:
        """Return each result's share of a list's clicks, with the embedding at its full weight."""
        weights, biases = np.split(self._of_all.weights.copy(), [PARTS])
        weights[Part.USER_EMBEDDING] = 1
        odds = np.exp(_centered(parts) @ weights + biases[position_bins(len(parts))])
        shares: Floats = odds / odds.sum()
        return shares

    def expect_and_count(
        self, parts: Floats, clicks: Floats, weight: float, is_late: bool
    ) -> Floats:
        """Count a list's clicks, and return those that position and the user's score explain."""
        bins, offsets = position_bins(len(parts)), _centered(parts)
        if is_late:  # The list itself has been counted.
            self.rates[1] += weight * np.bincount(bins, clicks, BINS)
            return np.zeros(len(parts))
        exposure, clicked = self.rates
        overall = (clicked.sum() + clicks.sum() + 0.5) / (exposure.sum() + len(clicks) + 1)
        rates = (clicked[bins] + 20 * overall) / (exposure[bins] + 20)
        # These stay as they are, so that the rates are for an average item, not an average list's.
        offsets[:, _COUNTED] = parts[:, _COUNTED]
        seen = np.exp(np.minimum(offsets @ self._of_all.weights[:PARTS], _FARTHEST))
        counted = [np.bincount(bins, each, BINS) for each in (seen, clicks)]
        self.rates = _RATES_KEPT * self.rates + weight * np.array(counted)
        expected: Floats = rates * np.exp(self._of_new.weights[Part.OWN] * offsets[:, Part.OWN])
        return expected
