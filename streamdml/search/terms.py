"""The terms of a hybrid score. Each has one or two parts, which the click model weighs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.search.click_counts import ClickCounts, Estimates
from streamdml.search.click_model import Part
from streamdml.search.results import Results
from streamdml.search.units import SMALLEST, Unit, Units
from streamdml.search.users import Users

FARTHEST = 20.0  # for a part's value
_ROCCHIO_PRIOR = 20.0  # expected clicks
_BAD_LUCK = -0.15  # the bias of a result that missed half an expected click


@dataclass
class Context:
    """A list of results, the parts that are wanted for it, and what their values rest on."""

    results: Results
    wants: Sequence[float]  # by part. A weight will do.
    units: Units
    counts: ClickCounts
    users: Users
    item_bias_weight: float

    @functools.cached_property
    def estimates(self) -> Estimates:
        keys = self.results.query_key, self.results.item_keys
        return self.counts.estimates(*keys, self.item_bias_weight)


class Term(Protocol):
    """A term of a score."""

    key: str  # in `explain`
    parts: list[Part]

    def fill(self, values: Floats, context: Context) -> None:
        """Write each wanted part's value for each result, in that part's row."""


class OwnScore(Term):
    """The user's own score. Where there is none, their order stands in."""

    key, parts = "own", [Part.OWN]

    def fill(self, values: Floats, context: Context) -> None:
        values[Part.OWN] = context.results.own_scores


class Distance(Term):
    """The nearness to the query: the index's, and what the champion adds to that."""

    key, parts = "distance", [Part.INDEX_DISTANCE, Part.LEARNED_DISTANCE]

    def fill(self, values: Floats, context: Context) -> None:
        results, unit = context.results, context.units[Unit.MEAN_SQUARE]
        if context.wants[Part.INDEX_DISTANCE]:
            values[Part.INDEX_DISTANCE] = -results.index_squares / unit
        if context.wants[Part.LEARNED_DISTANCE]:
            gains = results.index_squares - results.filled_squares(results.metric.champion)
            values[Part.LEARNED_DISTANCE] = gains / unit


class ItemBias(Term):
    """An item's clicks on other queries, over those that were expected."""

    key, parts = "appeal", [Part.ITEM_BIAS]

    def fill(self, values: Floats, context: Context) -> None:
        if context.wants[Part.ITEM_BIAS]:
            values[Part.ITEM_BIAS] = context.estimates.item_bias


class QueryItemBias(Term):
    """The same for this query alone, and a result's likeness to what was clicked for it."""

    key, parts = "memory", [Part.QUERY_ITEM_BIAS, Part.ROCCHIO]

    def fill(self, values: Floats, context: Context) -> None:
        if context.wants[Part.QUERY_ITEM_BIAS] or context.wants[Part.ITEM_BIAS]:
            _, bias, clicks, expected = context.estimates
            # To have been shown a few times in vain is no reason to fall behind one never shown.
            values[Part.QUERY_ITEM_BIAS] = bias - bias.clip(_BAD_LUCK, 0)
            if context.wants[Part.ROCCHIO] and clicks.any() and expected.sum() > SMALLEST:
                values[Part.ROCCHIO] = _rocchio(context.results.offsets, clicks, expected)


class UserEmbedding(Term):
    """A result's product with the user's embedding, and whether they clicked or skipped it."""

    key, parts = "taste", [Part.USER_EMBEDDING, Part.HISTORY]

    def fill(self, values: Floats, context: Context) -> None:
        results, users, user = context.results, context.users, context.results.example.user
        if context.wants[Part.USER_EMBEDDING] and (own := users.embedding(user)) is not None:
            products = results.offsets @ own / context.units[Unit.VECTORS]
            values[Part.USER_EMBEDDING] = products.clip(-FARTHEST, FARTHEST)
        if context.wants[Part.HISTORY]:
            history = users.history(user, results.item_keys)
            # In a search, a result is skipped because another answered the query.
            is_feed = results.example.query is None and results.example.query_key is None
            values[Part.HISTORY] = history if is_feed else history > 0


TERMS = OwnScore(), Distance(), ItemBias(), QueryItemBias(), UserEmbedding()


def _rocchio(points: Floats, clicks: Floats, expected: Floats) -> Floats:
    """Return each result's product with `Σ (clicks - expected) x`, after Rocchio (1971).

    The sum leaves out the result itself, so its weight also holds for one that was never shown.
    """
    total, seen = expected.sum(), np.flatnonzero(expected)
    surplus = clicks - expected * (clicks.sum() / total)
    center = expected[seen] @ points[seen] / total
    offsets = points[seen] - center
    pull, squares = surplus[seen] @ offsets, np.einsum("ij,ij->i", offsets, offsets)
    products = points @ pull.astype(points.dtype) - center @ pull
    products[seen] -= surplus[seen] * squares
    variance = max(float(expected[seen] @ squares / total), SMALLEST)
    scaled: Floats = products / (variance * (total + _ROCCHIO_PRIOR))
    return scaled.clip(-FARTHEST, FARTHEST)
