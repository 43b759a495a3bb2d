"""Clicks over expected clicks (Zhang and Jones 2007), by item, and by query and item."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, key_from_json, keys_to_json
from streamdml.base.validation.values import Floats
from streamdml.search.fading import Fading
from streamdml.search.vectors import VectorTable

# Counts are complex numbers, which add and scale at once: clicks + expected clicks · 1j.
Tally = dict[Hashable, complex]

ITEM_PRIOR, PAIR_PRIOR = 2.0, 3.0  # in clicks, as many as were expected
_MOST_EXPECTED = 100.0  # for a pair. Older evidence then gives way to newer.
_MOST_ITEMS, _MOST_ITEMS_A_QUERY = 1_000_000, 200
_LARGEST_GROWTH = 1e30


class Estimates(NamedTuple):
    """What is known of some items as results for one query. All is 0 for a new item."""

    item_bias: Floats
    query_item_bias: Floats
    clicks: Floats  # for this query
    expected: Floats  # the same, from positions and the item bias


@dataclass(slots=True)
class _Query:
    """One query's counts for each item, and what each has added to that item's own."""

    fold: int
    pairs: Tally = field(default_factory=dict)
    shares: Tally = field(default_factory=dict)


class ClickCounts:
    """A gamma-Poisson model with two levels: an item's bias, and its bias for a query.

    With c clicks where e were expected, a rate is estimated as `(c + prior) / (e + prior)`. A query
    adds its counts to the item's at a weight of `prior / (prior + e)`, as more of them would tell
    only of that query. The item bias leaves out the query's own share, so it holds for others too.
    """

    def __init__(self, half_life: float, most_queries: int) -> None:
        self._fading, self._most_queries = Fading(half_life), most_queries
        self.items: OrderedDict[Hashable, complex] = OrderedDict()
        self._of_fold_1: Tally = {}  # the part of `items` that those queries gave
        self.queries: OrderedDict[int, _Query] = OrderedDict()

    def estimates(
        self, query: int | None, items: Sequence[Hashable], item_bias_weight: float
    ) -> Estimates:
        own = self.queries.get(query or 0)
        totals, pairs = _looked_up(self.items, items), np.zeros(len(items), complex)
        if own is not None:
            totals -= _looked_up(own.shares, items)
            pairs = _looked_up(own.pairs, items) / self._fading.growth
        rates = self._rates(totals)
        clicks, expected = pairs.real, pairs.imag * rates**item_bias_weight
        fit = (clicks + PAIR_PRIOR) / (expected + PAIR_PRIOR)
        return Estimates(np.log(rates), np.log(fit), clicks, expected)

    def held_out_item_bias(self, query: int, items: Sequence[Hashable]) -> Floats:
        """Return the item bias by the other fold's queries, which are no spellings of this one."""
        totals, own = _looked_up(self._of_fold_1, items), self.queries.get(query)
        if query % 2 if own is None else own.fold:
            totals = _looked_up(self.items, items) - totals
        return np.log(self._rates(totals))

    def settle(self, query: int, fold: int) -> None:
        """Move a query to its fold, which is known only once it has had a click."""
        if (own := self.queries.get(query)) is not None and own.fold != fold:
            own.fold, sign = fold, 1 if fold else -1
            for item in own.shares.keys() & self.items.keys():
                self._of_fold_1[item] = self._of_fold_1.get(item, 0j) + sign * own.shares[item]

    def fade(self, time: float | None) -> None:
        self._fading.advance(time)
        if self._fading.growth > _LARGEST_GROWTH:
            self._rescale()

    def add(self, query: int | None, observed: Mapping[Hashable, complex]) -> None:
        growth, totals = self._fading.growth, self.items
        own = _Query(0) if query is None else self._touched(query)
        prior, most = PAIR_PRIOR * growth, _MOST_EXPECTED * growth
        for item, count in observed.items():
            share = pair = own.pairs.get(item, 0j) + growth * count
            if query is not None:
                pair = pair * most / pair.imag if pair.imag > most else pair
                share = pair * prior / (prior + pair.imag)
            change = share - own.shares.get(item, 0j)
            total = totals.get(item, 0j) + change
            own.pairs[item], own.shares[item], totals[item] = pair, share, total
            totals.move_to_end(item)
            if own.fold:
                self._of_fold_1[item] = self._of_fold_1.get(item, 0j) + change
        if len(own.pairs) > _MOST_ITEMS_A_QUERY:
            by_evidence = sorted(own.pairs, key=lambda item: abs(own.pairs[item]))
            for item in by_evidence[: -_MOST_ITEMS_A_QUERY * 3 // 4]:
                own.shares.pop(item, None)
                del own.pairs[item]
        while len(totals) > _MOST_ITEMS:
            self._of_fold_1.pop(totals.popitem(last=False)[0], None)

    def _rates(self, totals: NDArray[Any]) -> Floats:
        prior = ITEM_PRIOR * self._fading.growth
        rates: Floats = (np.maximum(totals.real, 0) + prior) / (np.maximum(totals.imag, 0) + prior)
        return rates

    def _touched(self, query: int) -> _Query:
        own = self.queries.setdefault(query, _Query(query % 2))
        self.queries.move_to_end(query)
        while len(self.queries) > self._most_queries:
            self.queries.popitem(last=False)
        return own

    def _rescale(self) -> None:
        def scaled(tally: Mapping[Hashable, complex]) -> Tally:
            return {item: count / self._fading.growth for item, count in tally.items()}

        queries = OrderedDict(
            (key, _Query(own.fold, scaled(own.pairs), scaled(own.shares)))
            for key, own in self.queries.items()
        )
        rescaled = OrderedDict(scaled(self.items)), scaled(self._of_fold_1), queries, 1.0
        self.items, self._of_fold_1, self.queries, self._fading.growth = rescaled

    def add_to(self, state: State, table: VectorTable) -> None:
        numbers = {item: number for number, item in enumerate(self.items)}
        totals = [(count, self._of_fold_1.get(item, 0j)) for item, count in self.items.items()]
        named, pairs = [], []
        for own in self.queries.values():
            named += [numbers.setdefault(item, len(numbers)) for item in own.pairs]
            pairs += [(pair, own.shares.get(item, 0j)) for item, pair in own.pairs.items()]
        queries = [(key, own.fold, len(own.pairs)) for key, own in self.queries.items()]
        state.values["click_counts"] = [keys_to_json(list(numbers)), self._fading.to_json()]
        state.arrays.update(
            item_counts=np.array(totals, complex).reshape(-1, 2).view(np.float64),
            pair_counts=np.array(pairs, complex).reshape(-1, 2).view(np.float64),
            pair_items=np.array(named, np.int64),
            pair_queries=np.array(queries, np.int64).reshape(-1, 3),
        )

    def restore(self, state: State, table: VectorTable) -> None:
        (keys, fading), saved = state.values["click_counts"], state.arrays
        self._fading.restore(fading)
        keys = list(map(key_from_json, keys))
        totals, of_fold_1 = saved["item_counts"].view(complex).T.tolist()
        self.items = OrderedDict(zip(keys, totals, strict=False))
        self._of_fold_1 = dict(zip(keys, of_fold_1, strict=False))
        named = [keys[number] for number in saved["pair_items"].tolist()]
        counts, end = saved["pair_counts"].view(complex).T.tolist(), 0
        for key, fold, size in saved["pair_queries"].tolist():
            own, end = slice(end, end + size), end + size
            tallies = (dict(zip(named[own], each[own], strict=True)) for each in counts)
            self.queries[key] = _Query(fold, *tallies)


def _looked_up(tally: Mapping[Hashable, complex], items: Sequence[Hashable]) -> NDArray[Any]:
    return np.fromiter(map(tally.get, items, repeat(0j)), complex, len(items))
