"""The two rankers that users hold: one with the distance alone, and one with all terms."""

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn, Self

from streamdml.base.metric import Metric
from streamdml.base.model import events
from streamdml.base.validation import options
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError
from streamdml.search.base import Ranker
from streamdml.search.blend import Blend
from streamdml.search.click_counts import ClickCounts
from streamdml.search.interleaving import Team
from streamdml.search.merging import FoldMerger
from streamdml.search.reading import listed
from streamdml.search.terms import TERMS
from streamdml.search.users import Users


class FeedbackRanker(Ranker):
    """Learn a distance from clicks and ratings. It ranks by yours until feedback favours another.

    A query or a result is a vector, or the id of an item that was added. A method that refuses its
    input raises `InputError` and leaves the ranker as it was. Threads may share a ranker.

    Examples
    --------
    >>> import numpy as np
    >>> random, ranker = np.random.default_rng(0), FeedbackRanker(seed=0)
    >>> for _ in range(2000):  # These users care only for the first feature.
    ...     query, *results = random.normal(size=(11, 4))
    ...     clicked = [p for p, x in enumerate(results) if abs(x[0] - query[0]) < 0.3]
    ...     ranker.learn_impression(query, results, clicked)
    >>> ranker.rerank([0, 0, 0, 0], [[1, 0, 0, 0], [0, 1, 1, 1]])
    [1, 0]

    """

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
        teams: Iterable[Team] | None = None,
    ) -> None:
        """Learn from the `results` that were shown, in order, and the positions clicked, from 0.

        With an `id` it counts once however often it comes, and waits for `learn_click`. A
        `query_key` is a name that is the same for all spellings of a query.
        """
        fields: dict[str, Any] = {"id": id, "weight": w, "time": time, "query_key": query_key}
        fields["teams"] = None if teams is None else listed(teams, "teams")
        self._learn(events.Impression(results, query, listed(clicked, "clicked"), **fields))

    def rerank(self, query: Any, candidates: Any) -> list[int]:
        """Return the positions in `candidates`, best first.

        Equals keep their order, and ids that are not known come last.
        """
        return self._order(query, candidates)

    def interleave(self, query: Any, candidates: Any) -> tuple[list[int], list[Team]]:
        """Do as `HybridRanker.interleave`, with your index's distance as your own order."""
        return self._interleaved(query, candidates)

    def merger(self) -> FoldMerger:
        return FoldMerger(self._metric, self._locks)


class HybridRanker(Ranker):
    """Rerank by your own scores, plus each learned part that clicks have shown to help.

    The parts are the distance from the query, a bias for each item, one for each query and item,
    and the user's embedding. Until one has passed its guard, the order is your own. The query may
    be None, as for a feed, and an item needs a vector only for the distance and the embedding.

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

    traits = Ranker.traits._replace(is_its_metric=False)
    _scoring: Blend

    def __init__(
        self,
        *,
        distance: str | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        guard: bool = True,
        batch_size: int = 100,
        learning_rate: float = 0.25,
        join_window: float = 1800.0,
        max_waiting: int = 100_000,
        half_life: float = 30 * 86_400.0,
        max_queries: int = 20_000,
        max_users: int = 50_000,
        seed: int | None = None,
    ) -> None:
        options.require_between("half_life", half_life, 1, 1e12)
        options.require_whole("max_queries", max_queries, 1)
        options.require_whole("max_users", max_users, 1)
        super().__init__(
            distance=distance,
            n_components=n_components,
            init=init,
            guard=guard,
            batch_size=batch_size,
            learning_rate=learning_rate,
            join_window=join_window,
            max_waiting=max_waiting,
            seed=seed,
        )
        self.half_life = float(half_life)
        self.max_queries, self.max_users = int(max_queries), int(max_users)
        self._scoring = Blend(ClickCounts(self.half_life, self.max_queries), Users(self.max_users))

    _constructor = __init__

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
        teams: Iterable[Team] | None = None,
    ) -> None:
        """Learn from the `results` that were shown, in order, and the positions clicked, from 0.

        `scores` are those of your own ranking, for these results. Pass every impression, also
        those with no click. `teams` are those that `interleave` gave these results.
        """
        fields = listed(clicked, "clicked"), time, scores, user, query_key
        sides = None if teams is None else listed(teams, "teams")
        self._learn(events.Impression(results, query, *fields, sides, id=id, weight=w))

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
        return self._order(query, candidates, scores, user, query_key)

    def interleave(
        self,
        query: Any,
        candidates: Any,
        *,
        scores: Any = None,
        user: Hashable | None = None,
        query_key: Hashable | None = None,
    ) -> tuple[list[int], list[Team]]:
        """Return an order that is drawn in turn from your own and the learned one, and its teams.

        `teams[i]` is "own" or "learned" for `order[i]`, or None where both agree. Give them to
        `learn_impression`, whose clicks then say which order is better.
        """
        return self._interleaved(query, candidates, scores, user, query_key)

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
        totals: Floats = self._parts(query, candidates, scores, user, query_key).sum(axis=0)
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
        parts = self._parts(query, candidates, scores, user, query_key)
        return {term.key: parts[term.parts].sum(axis=0) for term in TERMS}

    def forget(self, users: Iterable[Hashable]) -> None:
        """Drop these users' embeddings, and their impressions that wait. What all share stays."""
        with self._locks.learning:
            self._forget(listed(users, "users"))

    def scorer(self) -> Self:
        return self

    def merger(self) -> NoReturn:
        raise InputError(
            "a HybridRanker (--learner hybrid) cannot learn in a group: run one consumer with "
            "--state, or use --learner feedback"
        )

    def _parts(self, *asked: Any) -> Floats:
        with self._locks.turn, self._locks.ranking:
            return self._scoring.weighted(self._reader().to_rank(*asked), self._serves_own)
