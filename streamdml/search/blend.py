"""The score of a `HybridRanker`: all terms, weighted by a click model."""

import copy
import logging
from collections.abc import Hashable
from itertools import compress
from typing import Any, Self

import numpy as np

from streamdml.base.storage.saved import Saved
from streamdml.base.validation.values import Floats
from streamdml.compiled.tracking import HEAVIEST
from streamdml.search.click_counts import PAIR_PRIOR, ClickCounts
from streamdml.search.click_model import ON_VECTORS, PARTS, ClickModel, Judged, Part
from streamdml.search.examples import Example, teaches_distance
from streamdml.search.items import Items
from streamdml.search.metric import LearnedMetric
from streamdml.search.reading import checked_digests
from streamdml.search.results import Results
from streamdml.search.scoring import Scoring
from streamdml.search.terms import FARTHEST, TERMS, Context
from streamdml.search.units import SMALLEST, Unit, Units
from streamdml.search.users import Users

_log = logging.getLogger("streamdml")

_STEPS_A_METRIC = 5  # Each new one costs a product with each item that is then reranked.
_NOVELTY = PARTS  # the column after the parts, in an example
_LIGHTEST = 1e-6
_FARTHEST_SCORE = 6.0  # in spreads from its list's median, when learning
# The learned distance is filled in by the step, under a map that has never met the query.
_WHEN_SHOWN = [part is not Part.LEARNED_DISTANCE for part in Part]


class Blend(Scoring):
    """The user's own score, plus each part that the click model has found to help."""

    needs_vectors = False
    saved = {"click_model": Saved, "units": Saved}

    def __init__(self, counts: ClickCounts, users: Users) -> None:
        self._counts, self._users = self.tables = counts, users
        self.click_model, self.units = ClickModel(), Units()

    def costs(self, results: Results, own_alone: bool) -> Floats:
        costs: Floats = -self.weighted(results, own_alone).sum(axis=0)
        return costs

    def weighted(self, results: Results, own_alone: bool = False) -> Floats:
        """Return each part's share of each result's score, in the unit of the user's own."""
        weights, values = self.click_model.weights, np.zeros((PARTS, results.size))
        if results.size and weights[Part.OWN + 1 :].any() and not own_alone:
            self._fill(values, results, weights.tolist(), self.units)
            factors = self.units.of_own(results.example.scores) / weights[Part.OWN] * weights
            factors[Part.OWN] = 1
            values *= factors[:, None]
        else:
            values[Part.OWN] = results.own_scores
        if padding := results.padding:
            values[:, padding] = 0
            lowest = values.sum(axis=0).min()
            values[Part.OWN, padding] = lowest - abs(lowest) - 1
        return values

    def lead(self, metric: LearnedMetric) -> float:
        return float(self.click_model.leads[Part.OWN + 1 :].max())

    def counts(self) -> dict[str, int]:
        return {"queries": len(self._counts.queries), "users": len(self._users)}

    def forget(self, users: list[Hashable]) -> set[int]:
        digests = checked_digests(users)
        for digest in digests:
            self._users.forget(digest)
        return digests

    def without_vectors(self, example: Example) -> Example:
        if (example := example.without_vectors()).parts is None:
            return example
        return example._replace(parts=example.parts * ~np.isin(range(PARTS + 1), ON_VECTORS))

    def forget_vectors(self) -> None:
        self.click_model.forget_vectors()
        self._users.forget_embeddings()
        self.units.table[[Unit.MEAN_SQUARE, Unit.VECTORS]] = 0

    def shown(self, example: Example, metric: LearnedMetric) -> Example:
        """Note each result's parts as they are now, before its clicks can affect them."""
        if not (example.results and example.weight):
            return example._replace(weight=0.0, scores=None)
        is_heard = self._users.count(example.user)
        if not is_heard and self._users.has_one_name:  # That is everyone, and not a bot.
            example, is_heard = example._replace(user=None), True
        units = self.units if is_heard else copy.deepcopy(self.units)
        results, parts = Results(example, metric), np.zeros((len(example.results), PARTS + 1))
        units.observe(Unit.MEAN_SQUARE, results.index_squares.mean())
        expected = self._fill(parts.T, results, _WHEN_SHOWN, units).estimates.expected

        own = parts[:, Part.OWN] - np.sort(parts[:, Part.OWN])[results.size // 2]
        if example.scores is not None:
            units.observe(
                Unit.SCORES, 1.25 * np.abs(own).mean()
            )  # For normal ones, their deviation.
        parts[:, Part.OWN] = (own / units.of_own(example.scores)).clip(
            -_FARTHEST_SCORE, _FARTHEST_SCORE
        )
        parts[:, Part.INDEX_DISTANCE] = np.maximum(parts[:, Part.INDEX_DISTANCE], -FARTHEST)
        parts[:, _NOVELTY] = (PAIR_PRIOR / (PAIR_PRIOR + expected)) ** 2
        return example._replace(weight=example.weight * is_heard, scores=None, parts=parts)

    def clicked(self, example: Example, positions: list[int], metric: LearnedMetric) -> None:
        """Move the user's embedding, which so counts from their next search."""
        results = Results(example, metric)
        if example.user is None or example.parts is None or not results.spread > SMALLEST:
            return
        if example.weight:
            self.units.observe(Unit.VECTORS, results.spread)
        offsets = results.offsets / results.spread
        expected = self.click_model.chances(example.parts[:, :PARTS]) @ offsets
        for position in positions:
            if example.results[position] is not None:
                self._users.learn_click(example.user, offsets[position] - expected)

    def closed(self, example: Example, is_late: bool, metric: LearnedMetric) -> Example | None:
        if example.parts is None:
            return example if example.weight and teaches_distance(example) else None
        results, user, clicked = Results(example, metric), example.user, list(example.clicked)
        is_new = self._users.history(user, results.item_keys) <= 0
        if user is not None:
            self._users.add_history(user, results.item_keys, clicked)
        if not example.weight:  # Its user is past their allowance.
            return None
        weight = max(self.units.relative_weight(Unit.WEIGHT, example.weight), _LIGHTEST)
        clicks, parts = np.zeros(len(is_new)), example.parts
        for position, each in example.clicks.items():
            relative = self.units.relative_weight(Unit.CLICK_WEIGHT, each)
            clicks[position] = min(max(relative, _LIGHTEST), HEAVIEST / weight)
        if clicked and not is_new[clicked].any():
            # A user's repeated click says something of that user, and nothing more of the item.
            parts = parts * (np.arange(PARTS + 1) >= Part.USER_EMBEDDING)
            parts[:, _NOVELTY] *= _LIGHTEST
            example = example._replace(query=None, query_key=None)
        else:
            expected = self.click_model.expect_and_count(parts[:, :PARTS], clicks, weight, is_late)
            counts = (weight * (clicks + 1j * expected)).tolist()
            if not is_late:
                self._counts.fade(example.time)
            observed = compress(zip(results.item_keys, counts, strict=True), is_new)
            self._counts.add(results.query_key, dict(observed))
        if not clicked:
            return None
        weights = {position: clicks.item(position) for position in clicked}
        return example._replace(weight=weight, parts=parts).with_clicks(weights)

    def stepped(
        self, examples: list[Example], metric: LearnedMetric, items: Items, rate: float, guard: bool
    ) -> Self:
        """Weigh the parts on these examples, and then learn the distance from them."""
        after = copy.copy(self)
        model = after.click_model = copy.deepcopy(self.click_model)
        lists = [Results(one, metric) for one in examples]
        tables = [None if one.parts is None else one.parts.copy() for one in examples]
        if places := [place for place, one in enumerate(examples) if teaches_distance(one)]:
            cross_fit, batches = metric.folded([examples[place] for place in places], items)
            for fold, batch in batches.items():
                held_out = cross_fit.gains(fold, batch, metric.index.L)
                for place, (known, gain, discount) in zip(batch.places, held_out, strict=True):
                    self._counts.settle(lists[places[place]].query_key or 0, fold)
                    if (table := tables[places[place]]) is not None:
                        table[known, Part.LEARNED_DISTANCE] = gain - gain.mean()
                        table[:, _NOVELTY] *= discount
            cross_fit.learn(batches, rate)
        pairs = zip(lists, tables, strict=True)
        if judged := [self._judged(one, table) for one, table in pairs if table is not None]:
            model.learn(judged, guard)
        for part in np.flatnonzero(model.is_used != self.click_model.is_used).tolist():
            metric.switches += 1
            change = "now" if model.is_used[part] else "no longer"
            _log.info("the ranking %s uses %s", change, Part(part).label.replace("_", " "))
        metric.learned += len(examples)
        is_wanted = places and model.is_used[Part.LEARNED_DISTANCE]
        if is_wanted and (not metric.served_at or cross_fit.steps % _STEPS_A_METRIC == 0):
            metric.promote(cross_fit.candidate_like(metric.index.L, batch))
        return after

    def _fill(self, values: Floats, results: Results, wants: list[Any], units: Units) -> Context:
        weight = self.click_model.weights[Part.ITEM_BIAS]
        context = Context(results, wants, units, self._counts, self._users, weight)
        for term in TERMS:
            term.fill(values, context)
        return context

    def _judged(self, results: Results, table: Floats) -> Judged:
        example, clicks = results.example, np.zeros(len(table))
        clicks[list(example.clicked)] = list(example.clicks.values())
        parts = table[:, :PARTS]
        held_out = parts.copy()
        if results.query_key is not None:
            bias = self._counts.held_out_item_bias(results.query_key, results.item_keys)
            held_out[:, Part.ITEM_BIAS] = bias
        return Judged(parts, held_out, example.weight * clicks, table[:, _NOVELTY])
