"""Frames with columns of categories, as the batch estimators read them."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamdml.base import discovery, limits
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.features import Features
from streamdml.base.validation import frames
from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import filled
from streamdml.errors import InputError, in_row


class EncodedFrame(NamedTuple):
    """The features of a frame with categories, and the value of each where its column is empty."""

    features: Features
    blanks: Floats  # NaN for a number, which may not be missing

    @classmethod
    def of(cls, tables: Sequence[Any], known: Encoding) -> Self | None:
        """Find the categories of some frames beside the `known` ones, or return None if none."""
        names, counts = frames.column_names(tables[0]), Counter[Indicator]()
        raw = {name for table in tables for name in discovery.text_columns(table)}
        if not (raw := raw | known.raw.intersection(names)):
            return None
        numbers = dict.fromkeys(name for name in names if name not in raw)
        for table in tables:
            points = discovery.points_of(table, discovery.text_columns(table))
            for place, point in enumerate(points):
                try:
                    found = discovery.find(point, (), known)
                except InputError as error:
                    raise in_row(error, place, len(points)) from None
                counts.update(found.categories)
                numbers |= dict.fromkeys(n for n in found.names if type(n) is not Indicator)
        categories = [
            each
            for name in names
            if isinstance(name, str) and name in raw
            for each in _categories(name, counts, list(known.columns.get(name, {}).values()))
        ]
        limits.require_within(len(numbers) + len(categories), limits.MOST_FEATURES, "features")
        features = Features([*numbers, *categories])
        rows = np.vstack([features.rows(table) for table in tables])
        blanks = features.published_center(filled(rows).mean(axis=0))
        blanks[: len(numbers)] = np.nan
        return cls(features, blanks)

    def rows(self, table: Any) -> Floats:
        rows = self.features.rows(table)
        return np.where(np.isnan(rows), self.blanks, rows)


def _categories(column: str, counts: Counter[Indicator], known: list[Indicator]) -> list[Indicator]:
    """Return a column's categories. Only the commonest that recur count."""
    found = [name for name, _ in counts.most_common() if name.column == column]
    chosen = [name for name in found if discovery.is_usable(name) and counts[name] > 1]
    chosen = chosen[: max(limits.MOST_CATEGORIES - len(known), 0)]
    if 2 * len(chosen) < len(found) or len(found) > limits.MOST_CATEGORIES:
        warnings.warn(discovery.many_values_warning(column), stacklevel=1)
    return known + sorted(chosen)
