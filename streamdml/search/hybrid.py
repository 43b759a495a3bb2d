"""A ranking that starts as the user's own, and learns from clicks what to add to it."""

from collections.abc import Hashable, Iterable
from typing import Any

from streamdml.base.model import events
from streamdml.base.model.protocol import Model
from streamdml.base.validation.values import Floats
from streamdml.search.hybrid_state import HybridState
from streamdml.search.join import Arrival
from streamdml.search.model import HybridModel
from streamdml.search.parts import Part
from streamdml.search.ranker import FeedbackRanker
from streamdml.search.reading import checked_digest, checked_scores, listed
from streamdml.search.state import locked


class HybridRanker(HybridState, FeedbackRanker):
    """Rerank by your own scores, plus each learned part that clicks have shown to help.

    The parts are the distance from the query, each item's appeal, a memory of what was clicked for
    this query, and the user's taste. Until one has passed its guard, the order is your own. The
    query may be None, as for a feed, and an item needs a vector only for distance and taste.

    Parameters
    ----------
    half_life
        The seconds of event time in which counts of clicks fade to half. Without times, that takes
        100,000 impressions.
    max_queries, max_users
        How many are remembered. The one that was seen longest ago is dropped first.

    Examples
    --------
    >>> import numpy as np
    >>> random, ranker = np.random.default_rng(0), HybridRanker(seed=0)
    >>> for _ in range(500):  # These users like item 7, wherever it is shown.
    ...     shown = random.permutation(20)[:10]
    ...     clicked = np.flatnonzero(random.random(10) < np.where(shown == 7, 0.6, 0.1))
    ...     ranker.learn_impression(None, shown, clicked)
    >>> ranker.rerank(None, [3, 7])
    [1, 0]

    """

    _constructor = HybridState.__init__
    _needs_vectors = False

    @locked
    def learn_impression(
        self,
        query: Any,
        results: Any,
        clicked: Iterable[int] = (),
        *,
        id: Hashable | None = None,
        time: Any = None,
        w: float = 1.0,
        query_key: Hashable | None = None,
        scores: Any = None,
        user: Hashable | None = None,
    ) -> None:
        """Learn from the `results` that were shown, in order, and the positions clicked, from 0.

        `scores` are those of your own ranking, for these results. Pass every impression, also
        those with no click.
        """
        fields = listed(clicked, "clicked"), time, scores, user, query_key
        self._impression(events.Impression(results, query, *fields, id=id, weight=w), Arrival())
        self._log_refusals()

    def rerank(
        self,
        query: Any,
        candidates: Any,
        *,
        scores: Any = None,
        user: Hashable | None = None,
        query_key: Hashable | None = None,
    ) -> list[int]:
        """Return the positions in `candidates`, best first. Equals keep their order."""
        totals = self.score(query, candidates, scores=scores, user=user, query_key=query_key)
        order: list[int] = (-totals).argsort(kind="stable").tolist()
        return order

    def score(
        self,
        query: Any,
        candidates: Any,
        *,
        scores: Any = None,
        user: Hashable | None = None,
        query_key: Hashable | None = None,
    ) -> Floats:
        """Return each candidate's score, in the unit of your own `scores`. Higher is better."""
        totals: Floats = self._terms(query, candidates, scores, user, query_key).sum(axis=0)
        return totals

    def explain(
        self,
        query: Any,
        candidates: Any,
        *,
        scores: Any = None,
        user: Hashable | None = None,
        query_key: Hashable | None = None,
    ) -> dict[str, Floats]:
        """Return the terms that add up to `score`: own, distance, appeal, memory and taste."""
        terms = self._terms(query, candidates, scores, user, query_key)
        return {
            "own": terms[Part.OWN],
            "distance": terms[Part.INDEX_DISTANCE] + terms[Part.LEARNED_DISTANCE],
            "appeal": terms[Part.APPEAL],
            "memory": terms[Part.MEMORY] + terms[Part.ROCCHIO],
            "taste": terms[Part.TASTE] + terms[Part.HISTORY],
        }

    @locked
    def forget(self, users: Iterable[Hashable]) -> None:
        """Drop these users' tastes, and their impressions that wait. What all share stays."""
        self._forget(listed(users, "users"))

    def __streamdml_model__(self) -> Model:
        return HybridModel(self)

    @locked
    def _terms(self, query: Any, candidates: Any, scores: Any, user: Any, query_key: Any) -> Floats:
        found = self._read(query, candidates)
        scores = checked_scores(scores, found.size)
        keys = checked_digest(user, "user"), checked_digest(query_key, "query_key")
        return self._served_terms(found, scores, *keys)
