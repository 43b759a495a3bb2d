"""Replaying a log: a ranker learns from its earlier part, and reorders the lists of the rest."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.options import made
from streamdml.base.validation.values import Floats
from streamdml.search.base import Ranker
from streamdml.search.click_model import Part
from streamdml.search.examples import Example
from streamdml.search.metric import LearnedMetric
from streamdml.search.presets import HybridRanker
from streamdml.search.reading import checked_digests
from streamdml.search.results import Results
from streamdml.search.scoring import DistanceAlone

_COUNTING_PRIOR = 3.0
_MOST_DOUBT = 0.7  # see `OwnWeight`


class Replayed(NamedTuple):
    """A logged list, with the position that each result would have had."""

    clicked: tuple[int, ...]
    by_ranker: NDArray[np.intp]
    by_counting: NDArray[np.intp]
    # Each result's odds of a click at any one position, by the ranker. In the second row, the
    # user's own score has one standard error more weight, or in a confounded log all that it could.
    attraction: Floats
    earlier: int  # how often the earlier part had its query
    user: int | None


class _Recording(DistanceAlone):
    """A scoring that learns nothing, and keeps the examples in order."""

    needs_vectors = False

    def __init__(self) -> None:
        self.examples: list[Example] = []
        self._places: dict[int, int] = {}  # in those, by the identity of each one's results

    def forget(self, users: list[Hashable]) -> set[int]:
        return checked_digests(users)

    def shown(self, example: Example, metric: LearnedMetric) -> Example:
        return example

    def closed(self, example: Example, is_late: bool, metric: LearnedMetric) -> None:
        if is_late and (place := self._places.get(id(example.results))) is not None:
            clicks = self.examples[place].clicks
            added = {at: w + clicks.get(at, 0.0) for at, w in example.clicks.items()}
            self.examples[place] = example.with_clicks(clicks | added)
        elif example.results and example.weight:
            self._places[id(example.results)] = len(self.examples)
            self.examples.append(example)


class JoinedLog(Ranker):
    """A ranker that only joins events into examples, for a `HybridRanker` with these options."""

    _name = HybridRanker.__name__  # in its messages
    _scoring: _Recording

    def __init__(self, **options: Any) -> None:
        self._options = made(HybridRanker, options).settings()
        shared = inspect.signature(Ranker).parameters
        super().__init__(**{name: self._options[name] for name in shared})
        self._scoring = _Recording()

    @property
    def examples(self) -> list[Example]:
        return self._scoring.examples

    def settings(self) -> dict[str, Any]:
        return self._options

    def replayed(self, learned: int) -> tuple[list[str], bool, Iterator[Replayed]]:
        """Learn from the first examples. Return the parts that are then in use, whether the log
        cannot tell position from quality, and the other lists.
        """
        if len({one.user for one in self.examples if not one.is_rating}) == 1:  # That is everyone.
            self.examples[:] = [one._replace(user=None) for one in self.examples]
        ranker = HybridRanker(**self._options)
        ranker._adopt(self.known_features)
        ranker.item_store.borrow(self.item_store)
        queries, by_position = Counter[int | None](), defaultdict[int, complex](complex)
        earlier = [one for one in self.examples[:learned] if not one.is_rating]
        for example in self.examples[:learned]:
            (ranker._take if example.is_rating else ranker._take_whole)(example)
        ranker.flush()
        for example in earlier:
            for position in range(len(example.results)):
                by_position[position] += (position in example.clicked) + 1j
        counts = defaultdict[Hashable, complex](complex)  # clicks + expected clicks · 1j
        for example in earlier:
            results = Results(example, ranker._metric)
            queries[results.query_key] += results.query_key is not None
            for position, item in enumerate(results.item_keys):
                rate = by_position[position].real / by_position[position].imag
                counts[item] += (position in example.clicked) + 1j * rate
        model = ranker._scoring.click_model
        used = [part.label for part in Part if model.is_used[part]]
        own_weights = np.cumsum((own := model.own_weight).from_clicks_alone())
        if is_confounded := bool(own.doubt > _MOST_DOUBT):
            own_weights = np.array([0, max(own.fall, 0)])
        rest = (one for one in self.examples[learned:] if not one.is_rating)
        lists = (_replayed(ranker, one, counts, queries, own_weights) for one in rest)
        return used, is_confounded, lists

    def doubts(self) -> Iterator[str]:
        """Name what suggests that the log is not what its owner thinks."""
        lists = [one for one in self.examples if not one.is_rating]
        if not any(one.clicked for one in lists):
            yield 'it has no clicks: they go in "clicked", or in click events'
        scored = [one.scores for one in lists if one.scores is not None]
        if 2 * sum(scores[0] < scores[-1] for scores in scored) > 1.5 * len(scored):
            yield "its scores rise down most lists, but a higher score must mean a better result"


def _replayed(
    ranker: HybridRanker,
    example: Example,
    counts: dict[Hashable, complex],
    queries: Counter[int | None],
    own_weights: Floats,
) -> Replayed:
    results, blend = Results(example, ranker._metric), ranker._scoring
    terms, weights = blend.weighted(results), blend.click_model.weights
    scores = terms.sum(axis=0)
    terms = (terms - terms.mean(axis=1, keepdims=True)) / blend.units.of_own(example.scores)
    learned = weights[Part.OWN] * terms[Part.OWN + 1 :].sum(axis=0)
    odds = np.exp((learned + np.outer(own_weights, terms[Part.OWN])).clip(-4, 4))
    seen = np.array([counts.get(item, 0j) for item in results.item_keys])
    ratios = (seen.real + _COUNTING_PRIOR) / (seen.imag + _COUNTING_PRIOR)
    earlier = queries[results.query_key]
    return Replayed(example.clicked, _ranks(scores), _ranks(ratios), odds, earlier, example.user)


def _ranks(scores: Floats) -> NDArray[np.intp]:
    return (-scores).argsort(kind="stable").argsort()
