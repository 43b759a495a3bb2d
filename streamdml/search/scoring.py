"""What a preset gives a ranker: the terms of its score, and how feedback moves them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Self

from streamdml.base.storage.saved import Saved
from streamdml.base.validation.values import Floats
from streamdml.search.examples import Example, teaches_distance
from streamdml.search.items import Items
from streamdml.search.metric import LearnedMetric
from streamdml.search.results import Results
from streamdml.search.vectors import Table

_log = logging.getLogger("streamdml")


class Scoring(Saved, ABC):
    """The terms of a score. An impression is `shown`, may be `clicked`, and is then `closed`."""

    needs_vectors: bool
    tables: Sequence[Table] = ()

    @abstractmethod
    def costs(self, results: Results, own_alone: bool) -> Floats:
        """Return the sum of the terms for each result, negated, so that the best sorts first.

        With `own_alone`, it leaves out all that it has learned.
        """

    @abstractmethod
    def lead(self, metric: LearnedMetric) -> float: ...

    @abstractmethod
    def shown(self, example: Example, metric: LearnedMetric) -> Example:
        """Return a new impression as it should wait for its clicks."""

    def clicked(self, example: Example, positions: list[int], metric: LearnedMetric) -> None:
        """Act on clicks at once, while their impression may still wait for more."""
        return

    @abstractmethod
    def closed(self, example: Example, is_late: bool, metric: LearnedMetric) -> Example | None:
        """Count an impression or a rating, and return what the next step should learn of it.

        One that `is_late` was closed before, and has only its new clicks.
        """

    @abstractmethod
    def stepped(
        self, examples: list[Example], metric: LearnedMetric, items: Items, rate: float, guard: bool
    ) -> Self:
        """Teach `metric`, and return itself as it is after the step. Meanwhile it still ranks."""

    def forget(self, users: list[Hashable]) -> set[int]:
        """Drop what it holds of these users, and return the digests that their examples have."""
        return set()

    def without_vectors(self, example: Example) -> Example:
        return example.without_vectors()

    def forget_vectors(self) -> None:
        """Drop what it has learned of the vectors' space."""
        return

    def counts(self) -> dict[str, int]:
        return {}


class DistanceAlone(Scoring):
    """One term, the champion's distance. The folds' guard chooses the champion."""

    needs_vectors = True

    def costs(self, results: Results, own_alone: bool) -> Floats:
        return results.squares(results.metric.index if own_alone else results.metric.champion)

    def lead(self, metric: LearnedMetric) -> float:
        return 0.0 if metric.cross_fit is None else metric.cross_fit.guard.lead

    def shown(self, example: Example, metric: LearnedMetric) -> Example:
        return example._replace(user=None, scores=None)

    def closed(self, example: Example, is_late: bool, metric: LearnedMetric) -> Example | None:
        return example if example.weight and teaches_distance(example) else None

    def stepped(
        self, examples: list[Example], metric: LearnedMetric, items: Items, rate: float, guard: bool
    ) -> Self:
        cross_fit, batches = metric.folded(examples, items)
        metric.learned += len(examples)
        if guard:
            cross_fit.test(batches, metric.components)
            if cross_fit.has_won:
                lead = cross_fit.guard.lead
                _log.info("feedback favours a new metric, by %.1f standard errors", lead)
                metric.promote(cross_fit.promote())
        cross_fit.learn(batches, rate)
        if not guard:
            metric.promote(cross_fit.promote())
        return self
