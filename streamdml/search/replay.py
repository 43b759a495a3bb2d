"""Replaying a log: a ranker learns from its earlier part, and reorders the lists of the rest."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.model.protocol import Model
from streamdml.base.validation.values import Floats
from streamdml.search.examples import Example
from streamdml.search.hybrid import HybridRanker
from streamdml.search.model import HybridModel
from streamdml.search.parts import Part
from streamdml.search.reading import Candidates
from streamdml.search.units import Unit

_COUNTING_PRIOR = 3.0


class Replayed(NamedTuple):
    """A logged list, with the position that each result would have had."""

    clicked: tuple[int, ...]
    by_ranker: NDArray[np.intp]
    by_counting: NDArray[np.intp]
    # Each result's odds of a click at any one position, by the ranker. In the second row, the
    # user's own score has one standard error more weight.
    attraction: Floats
    earlier: int  # how often the earlier part had its query
    user: int | None


class _JoiningModel(HybridModel):
    """The model of a `JoinedLog`, which its messages call by the name that users know."""

    name = HybridRanker.__name__


class JoinedLog(HybridRanker):
    """A ranker that only joins events into examples, and keeps them in order."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.examples: list[Example] = []
        self._places: dict[int, int] = {}  # in those, by the identity of each one's results
        self._options = options

    def replayed(self, learned: int) -> tuple[list[str], Iterator[Replayed]]:
        """Learn from the first examples. Return the parts that are then served, and the rest."""
        ranker = HybridRanker(**self._options)
        ranker._adopt(self._features)
        ranker._items.borrow(self._items)
        queries, by_position = Counter[int | None](), defaultdict[int, complex](complex)
        earlier = [one for one in self.examples[:learned] if not one.is_rating]
        for example in self.examples[:learned]:
            (ranker._take if example.is_rating else ranker._learn_whole)(example)
        ranker.flush()
        for example in earlier:
            for position in range(len(example.results)):
                by_position[position] += (position in example.clicked) + 1j
        counts = defaultdict[Hashable, complex](complex)  # clicks + expected clicks · 1j
        for example in earlier:
            results = ranker._results(example)
            queries[results.query_key] += 1
            for position, item in enumerate(results.item_keys):
                rate = by_position[position].real / by_position[position].imag
                counts[item] += (position in example.clicked) + 1j * rate
        served = [part.name.lower() for part in Part if ranker._click_model.is_served[part]]
        own_weights = np.cumsum(ranker._click_model.own_weight)
        rest = (one for one in self.examples[learned:] if not one.is_rating)
        return served, (_replayed(ranker, one, counts, queries, own_weights) for one in rest)

    def doubts(self) -> Iterator[str]:
        """Name what suggests that the log is not what its owner thinks."""
        lists = [one for one in self.examples if not one.is_rating]
        if not any(one.clicked for one in lists):
            yield 'it has no clicks: they go in "clicked", or in click events in order of time'
        scored = [one.scores for one in lists if one.scores is not None]
        if 2 * sum(scores[0] < scores[-1] for scores in scored) > 1.5 * len(scored):
            yield "its scores rise down most lists, but a higher score must mean a better result"
        if len(lists) > 1 and len(users := {one.user for one in lists}) == 1 and None not in users:
            yield 'all its searches have the same "user", who counts as a bot: leave that out'
        times = [one.time for one in lists if one.time is not None]
        if times and times[0] > times[-1]:
            yield "it ends earlier than it begins: sort it by time"

    def __streamdml_model__(self) -> Model:
        return _JoiningModel(self)

    def _prepared(self, example: Example) -> Example:
        return example

    def _note_clicks(self, example: Example, positions: list[int]) -> None:
        pass

    def _take(self, example: Example, is_late: bool = False) -> None:
        if is_late and (place := self._places.get(id(example.results))) is not None:
            clicks = self.examples[place].clicks
            added = {at: w + clicks.get(at, 0.0) for at, w in example.clicks.items()}
            self.examples[place] = example.with_clicks(clicks | added)
        elif example.results and example.weight:
            self._places[id(example.results)] = len(self.examples)
            self.examples.append(example)


def _replayed(
    ranker: HybridRanker,
    example: Example,
    counts: dict[Hashable, complex],
    queries: Counter[int | None],
    own_weights: Floats,
) -> Replayed:
    found = Candidates(ranker._features, example.query, example.results, example.ids)
    terms = ranker._served_terms(found, example.scores, example.user, example.query_key)
    scores, weights = terms.sum(axis=0), ranker._click_model.served_weights
    results, odds = ranker._results(example), np.ones((2, len(scores)))
    if example.scores is not None or weights[Part.OWN + 1 :].any():
        terms -= terms.mean(axis=1, keepdims=True)
        terms /= ranker._units[Unit.SQUARES if example.scores is None else Unit.SCORES]
        learned = weights[Part.OWN] * terms[Part.OWN + 1 :].sum(axis=0)
        odds = np.exp((learned + np.outer(own_weights, terms[Part.OWN])).clip(-4, 4))
    seen = np.array([counts.get(item, 0j) for item in results.item_keys])
    ratios = (seen.real + _COUNTING_PRIOR) / (seen.imag + _COUNTING_PRIOR)
    earlier = queries[results.query_key]
    return Replayed(example.clicked, _ranks(scores), _ranks(ratios), odds, earlier, example.user)


def _ranks(scores: Floats) -> NDArray[np.intp]:
    return (-scores).argsort(kind="stable").argsort()
