"""The test of whether feedback favours a new metric over an old one, allowing for position bias."""

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats
from streamdml.search.clusters import BUCKETS
from streamdml.search.examples import Batch, Mapped

_POSITIONS = 100  # Any later position counts as the last of these.
_CURVE_KEPT, _EVIDENCE_KEPT = 0.99999, 0.9999  # for each example
# A click's odds are taken to follow a change in distance this strongly. Higher asks for more.
_SENSITIVITY = 0.2


class Guard(Saved):
    """The click rate at each position, and the evidence for a new metric, by bucket of queries."""

    saved = {"curve": Array(2, _POSITIONS), "evidence": Array(BUCKETS)}

    def __init__(self) -> None:
        self.curve = np.zeros((2, _POSITIONS))  # results shown, and clicked
        self.evidence = np.zeros(BUCKETS)

    @property
    def lead(self) -> float:
        """The new metric's lead in standard errors. A query is one test, however often it came."""
        return float(self.evidence.sum() / (np.linalg.norm(self.evidence) or 1.0))

    def count(self, batch: Batch) -> None:
        """Add a batch's impressions to the click rates by position."""
        listed = ~batch.are_ratings[batch.owners]
        positions = np.minimum(batch.positions[listed], _POSITIONS - 1)
        self.curve *= _CURVE_KEPT ** len(batch.queries)
        self.curve[0] += np.bincount(positions, minlength=_POSITIONS)
        self.curve[1] += np.bincount(positions, batch.clicks[listed], _POSITIONS)

    def propensities(self, batch: Batch) -> Floats:
        """Return each result's examination propensity: its position's click rate over the best."""
        rates = (self.curve[1] + 0.1) / (self.curve[0] + 1)
        propensities = rates[np.minimum(batch.positions, _POSITIONS - 1)] / rates.max()
        return np.where(batch.are_ratings[batch.owners], 1.0, propensities)

    def weigh(self, batch: Batch, new: Mapped, old: Mapped) -> None:
        """Add the log-likelihood ratio of two click models to the evidence.

        In one, clicks follow position alone. In the other their odds also grow by `exp(Δ)`, where Δ
        is how much nearer a result is under the new metric. So if clicks follow position alone, in
        any way, the ratio's mean is negative.
        """
        change = np.clip(_SENSITIVITY * (old.squares - new.squares), -3, 3)
        propensities = self.propensities(batch)
        expected = np.log(batch.summed(propensities * np.exp(change)) / batch.summed(propensities))
        ratios = batch.summed(change * batch.clicks) - batch.summed(batch.clicks) * expected
        if batch.are_ratings.any():
            ratios[batch.are_ratings] = _rating_ratios(batch, new, old)
        self.evidence *= _EVIDENCE_KEPT ** len(ratios)
        self.evidence += np.bincount(
            batch.buckets, ratios * batch.weights / batch.weights.mean(), BUCKETS
        )


def _rating_ratios(batch: Batch, new: Mapped, old: Mapped) -> Floats:
    """Return the log-likelihood ratio of each rating.

    A rating has no list, so its distance is taken relative to those of the negatives.
    """
    rated = batch.are_ratings
    after, before = (
        np.log(each.squares[batch.starts[rated]] + 0.01)
        - np.log(each.negative_squares[rated].mean(axis=1) + 0.01)
        for each in (new, old)
    )
    change, liked = _SENSITIVITY * (before - after), batch.clicks[batch.starts[rated]]
    usual = liked.mean() if 0 < liked.mean() < 1 else 0.5
    ratios: Floats = liked * change - np.log1p(usual * np.expm1(change))
    return ratios
