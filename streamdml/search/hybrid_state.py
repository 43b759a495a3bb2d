"""The state of a `HybridRanker`: the parts of its score, and how feedback moves each."""

import copy
import logging
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import compress

import numpy as np

from streamdml.base.metric import Metric
from streamdml.base.storage import State, matching
from streamdml.base.validation import options
from streamdml.base.validation.values import Floats
from streamdml.compiled.tracking import HEAVIEST
from streamdml.search.click_counts import PAIR_PRIOR, ClickCounts, Estimates
from streamdml.search.click_model import PARTS, ClickModel, Judged
from streamdml.search.cross_fitting import CrossFit
from streamdml.search.distances import Distances
from streamdml.search.examples import Batch, Example, teaches_distance
from streamdml.search.locking import YieldingLock
from streamdml.search.parts import Part, Results
from streamdml.search.reading import Candidates, checked_digest
from streamdml.search.state import RankerState, locked
from streamdml.search.units import SMALLEST, Unit, Units
from streamdml.search.users import Users
from streamdml.search.vectors import VectorTable

_log = logging.getLogger("streamdml")

_STEPS_A_METRIC = 5  # Each new one costs a product with each item that is then reranked.
_NOVELTY = PARTS  # the column after the parts, in an example
_LIGHTEST = 1e-6
_FARTHEST_SCORE = 6.0  # in spreads from its list's median, when learning


class HybridState(RankerState):
    """A ranker's state, with counts of clicks, the users, and a click model that weighs them."""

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
        RankerState.__init__(
            self,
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
        self._click_counts = ClickCounts(self.half_life, self.max_queries)
        self._users, self._click_model = Users(self.max_users), ClickModel()
        self._index = Distances(self._served, self._cosine)
        self._units = Units()

    @property
    @locked
    def lead(self) -> float:
        """How far clicks favour the best of the learned parts, in standard errors."""
        return float(self._click_model.leads[Part.OWN + 1 :].max())

    @property
    @locked
    def counts(self) -> dict[str, int]:
        """What was learned and served so far, and what is held.

        The keys are those of a `FeedbackRanker`, and `queries` and `users`.
        """
        held = {"queries": len(self._click_counts.queries), "users": len(self._users)}
        return super().counts | held

    # Ranking

    def _served_terms(
        self, found: Candidates, scores: Floats | None, user: int | None, query_key: int | None
    ) -> Floats:
        """Return each part's term for each candidate, in the unit of the user's own score."""
        count, weights, units = found.size, self._click_model.served_weights, self._units
        terms, results = np.zeros((PARTS, count)), Results(found, scores, query_key, self._cosine)
        if not (count and weights[Part.OWN + 1 :].any()):
            terms[Part.OWN] = -np.arange(count) if scores is None else scores
            return terms
        if scores is None or weights[Part.INDEX_DISTANCE] or weights[Part.LEARNED_DISTANCE]:
            squares = results.squares(self._index)
            terms[Part.INDEX_DISTANCE] = 0 if scores is None else -squares / units[Unit.MEAN_SQUARE]
            if weights[Part.LEARNED_DISTANCE]:
                gains = squares - results.squares(self._distances)
                terms[Part.LEARNED_DISTANCE] = gains / units[Unit.MEAN_SQUARE]
        if weights[Part.APPEAL] or weights[Part.MEMORY]:
            terms[Part.APPEAL], terms[Part.MEMORY], *counts = self._estimates(results)
            if weights[Part.ROCCHIO]:
                terms[Part.ROCCHIO] = results.rocchio(*counts)
        if weights[Part.TASTE]:
            terms[Part.TASTE] = results.taste(self._users.taste(user), units[Unit.VECTORS])
        if weights[Part.HISTORY]:
            terms[Part.HISTORY] = self._users.history(user, results.item_keys)
        unit = units[Unit.SQUARES if scores is None else Unit.SCORES]
        terms *= (unit / weights[Part.OWN] * weights)[:, None]
        terms[Part.OWN] = -squares if scores is None else scores
        return terms

    def _estimates(self, results: Results) -> Estimates:
        weight = self._click_model.served_weights[Part.APPEAL]
        return self._click_counts.estimates(results.query_key, results.item_keys, weight)

    # Learning

    def _slow_work(self) -> AbstractContextManager[None]:
        """Let readers in, if a service has made sure that no other thread learns."""
        lock: object = self._lock
        return lock.released() if isinstance(lock, YieldingLock) else nullcontext()

    def _results(self, example: Example) -> Results:
        found = Candidates(self._features, example.query, example.results, example.ids)
        return Results(found, example.scores, example.query_key, self._cosine)

    def _prepared(self, example: Example) -> Example:
        """Note each result's parts as they are now, before its clicks can affect them."""
        if not (example.results and example.weight):
            return example._replace(weight=0.0, scores=None)
        is_heard = self._users.count(example.user)
        results, units = (
            self._results(example),
            self._units if is_heard else copy.deepcopy(self._units),
        )
        parts, squares = np.zeros((len(example.results), PARTS + 1)), results.squares(self._index)
        units.observe(Unit.MEAN_SQUARE, squares.mean())
        own, unit = (
            (-squares, Unit.SQUARES) if example.scores is None else (example.scores, Unit.SCORES)
        )
        own = own - np.sort(own)[len(own) // 2]
        units.observe(unit, 1.25 * np.abs(own).mean())  # For normal scores, their deviation.
        reach = _FARTHEST_SCORE * units[unit]
        parts[:, Part.OWN] = own.clip(-reach, reach) / units[unit]
        if example.scores is not None:
            parts[:, Part.INDEX_DISTANCE] = -np.minimum(squares / units[Unit.MEAN_SQUARE], 20)
        parts[:, Part.APPEAL], parts[:, Part.MEMORY], clicks, expected = self._estimates(results)
        parts[:, Part.ROCCHIO] = results.rocchio(clicks, expected)
        parts[:, _NOVELTY] = (PAIR_PRIOR / (PAIR_PRIOR + expected)) ** 2
        parts[:, Part.TASTE] = results.taste(self._users.taste(example.user), units[Unit.VECTORS])
        parts[:, Part.HISTORY] = self._users.history(example.user, results.item_keys)
        return example._replace(weight=example.weight * is_heard, scores=None, parts=parts)

    def _note_clicks(self, example: Example, positions: list[int]) -> None:
        """Move the user's taste, which so counts from their next search."""
        results = self._results(example)
        if example.user is None or example.parts is None or not results.spread > SMALLEST:
            return
        if example.weight:
            self._units.observe(Unit.VECTORS, results.spread)
        offsets = results.offsets / results.spread
        expected = self._click_model.chances(example.parts[:, :PARTS]) @ offsets
        for position in positions:
            if example.results[position] is not None:
                self._users.learn_click(example.user, offsets[position] - expected)

    def _take(self, example: Example, is_late: bool = False) -> None:
        """Count an impression, with or without clicks."""
        if example.parts is None:
            super()._take(example)
            return
        results, user, clicked = self._results(example), example.user, list(example.clicked)
        is_new = self._users.history(user, results.item_keys) <= 0
        if user is not None:
            self._users.add_history(user, results.item_keys, clicked)
        if not example.weight:  # Its user is past their allowance.
            return
        weight = max(self._units.relative_weight(Unit.WEIGHT, example.weight), _LIGHTEST)
        clicks, parts = np.zeros(len(is_new)), example.parts
        for position, each in example.clicks.items():
            relative = self._units.relative_weight(Unit.CLICK_WEIGHT, each)
            clicks[position] = min(max(relative, _LIGHTEST), HEAVIEST / weight)
        if clicked and not is_new[clicked].any():
            # A user's repeated click says something of that user, and nothing more of the item.
            parts = parts * (np.arange(PARTS + 1) >= Part.TASTE)
            parts[:, _NOVELTY] *= _LIGHTEST
            example = example._replace(query=None, query_key=None)
        else:
            expected = self._click_model.expect_and_count(parts[:, :PARTS], clicks, weight, is_late)
            counts = zip(
                results.item_keys, (weight * (clicks + 1j * expected)).tolist(), strict=True
            )
            if not is_late:
                self._click_counts.fade(example.time)
            self._click_counts.add(results.query_key, dict(compress(counts, is_new)))
        if clicked:
            weights = {position: clicks.item(position) for position in clicked}
            self._queue(example._replace(weight=weight, parts=parts).with_clicks(weights))

    def _step(self) -> None:
        with self._slow_work():
            cross_fit, model, served = self._stepped()
        self._log_changes(model)
        count = len(self._pending)
        self._cross_fit, self._click_model, self._pending = cross_fit, model, []
        self._counts["learned"] += count
        if served is not None:
            self._serve(served)

    def _stepped(self) -> tuple[CrossFit | None, ClickModel, Floats | None]:
        """Weigh the parts on the pending examples, and then learn the distance from them.

        Return the folds' maps, the weights, and any map to serve. Nothing that ranks is changed.
        """
        examples, model = self._pending, copy.deepcopy(self._click_model)
        cross_fit, batches, served = self._cross_fit, dict[int, Batch](), None
        tables = [None if one.parts is None else one.parts.copy() for one in examples]
        if places := [place for place, one in enumerate(examples) if teaches_distance(one)]:
            cross_fit, batches = self._folded([examples[place] for place in places])
            for fold, batch in batches.items():
                own = [places[place] for place in batch.places]
                self._add_distances([tables[place] for place in own], cross_fit, fold, batch)
                for place in own:
                    self._click_counts.settle(self._results(examples[place]).query_key or 0, fold)
            cross_fit.learn(batches, self.learning_rate)
        lists = zip(examples, tables, strict=True)
        if judged := [self._judged(one, table) for one, table in lists if table is not None]:
            model.learn(judged, self.guard)
        if cross_fit and batches and model.is_served[Part.LEARNED_DISTANCE]:
            is_due = self._served is self._index.L or cross_fit.steps % _STEPS_A_METRIC == 0
            served = cross_fit.candidate_like(self._index.L, batch) if is_due else None
        return cross_fit, model, served

    def _add_distances(
        self, tables: list[Floats | None], cross_fit: CrossFit, fold: int, batch: Batch
    ) -> None:
        """Fill in the learned distance, under the map that has never met these queries."""
        gains = np.split(cross_fit.gains(fold, batch, self._index.L), batch.starts[1:])
        positions = np.split(batch.positions, batch.starts[1:])
        discounts = cross_fit.clusters.discounts(batch.buckets)
        for table, gain, known, discount in zip(tables, gains, positions, discounts, strict=True):
            if table is not None:
                table[known, Part.LEARNED_DISTANCE] = gain - gain.mean()
                table[:, _NOVELTY] *= discount

    def _judged(self, example: Example, table: Floats) -> Judged:
        results, clicks = self._results(example), np.zeros(len(table))
        clicks[list(example.clicked)] = list(example.clicks.values())
        parts = table[:, :PARTS]
        held_out = parts.copy()
        if results.query_key is not None:
            appeal = self._click_counts.held_out_log_appeal(results.query_key, results.item_keys)
            held_out[:, Part.APPEAL] = appeal
        return Judged(parts, held_out, example.weight * clicks, table[:, _NOVELTY])

    def _log_changes(self, model: ClickModel) -> None:
        for part in np.flatnonzero(model.is_served != self._click_model.is_served).tolist():
            self._counts["switches"] += 1
            change = "now" if model.is_served[part] else "no longer"
            _log.info("the ranking %s uses %s", change, Part(part).name.lower().replace("_", " "))

    def _forget(self, users: Iterable[Hashable]) -> None:
        digests = {checked_digest(user, "user") or 0 for user in users}
        self._join.forget(digests)
        self._pending = [example for example in self._pending if example.user not in digests]
        for digest in digests:
            self._users.forget(digest)

    # Saving

    def _add_to(self, state: State, table: VectorTable) -> None:
        super()._add_to(state, table)
        self._click_counts.add_to(state)
        self._click_model.add_to(state)
        self._users.add_to(state, table)
        state.arrays["units"] = self._units.table

    def _restore_from(self, state: State, table: VectorTable) -> None:
        super()._restore_from(state, table)
        self._click_counts.restore(state)
        self._click_model.restore(state)
        self._users.restore(state, table)
        self._units.table = matching(state.arrays, "units", self._units.table)
