"""The change in clicks under a new order, by inverse propensity scoring.

Li et al. (2018), "Offline evaluation of ranking policies with click models". If a position is seen
with the chance θ, a click on a result that moves from a to b counts as `θ(b) / θ(a)` clicks.
"""

from collections.abc import Iterable

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.evaluation.result import QUERIES, Lift
from streamdml.search.click_model import BINS, position_bins
from streamdml.search.replay import Replayed

FEWEST_CLICKS, _FEWEST_BLOCKS = 200, 20
_BLOCKS, _RESAMPLES = 499, 1000
_PRIOR_RESULTS, _USUAL_COUNT = 20, 5
_LARGEST_RATIO = 10.0


def lifts(lists: Iterable[Replayed]) -> tuple[dict[str, Lift], dict[str, Lift]]:
    """Return the lifts of the ranker and of counting.

    Searches are dealt into blocks, with each user's in one. The intervals come from a bootstrap of
    the blocks, which estimates θ anew each time. It also draws the weight of the user's own score,
    on which depends how much of the fall in clicks down a list is put down to position.
    """
    # By block, order, whether the query is unseen, old position and new position.
    moves = np.zeros((_BLOCKS, 2, 2, BINS, BINS))
    exposure, searches = np.zeros((2, _BLOCKS, BINS)), [0, 0]
    clicks = np.zeros((_BLOCKS, BINS))
    for number, each in enumerate(lists):
        block, is_unseen = (each.user or number) % _BLOCKS, int(not each.earlier)
        bins = position_bins(len(each.by_ranker))
        # A frequent query keeps its results in place, so its clicks say little of position.
        weight = _USUAL_COUNT / (_USUAL_COUNT + each.earlier)
        exposure[:, block] += [np.bincount(bins, weight * odds, BINS) for odds in each.attraction]
        clicks[block] += weight * np.bincount(bins[list(each.clicked)], minlength=BINS)
        searches[is_unseen] += 1
        for order, ranks in enumerate((each.by_ranker, each.by_counting)):
            for position in each.clicked:
                moves[block, order, is_unseen, bins[position], bins[ranks[position]]] += 1

    random = np.random.default_rng(0)
    draws = random.exponential(size=(_RESAMPLES + 1, _BLOCKS))
    errors = random.normal(size=(_RESAMPLES + 1, 1))
    draws[0], errors[0] = 1, 0  # the log as it is
    # Back to a mean weight of 1, which the prior is meant for.
    scale = max(moves[:, 0].sum(), 1) / (clicks.sum() or 1)
    best, higher = scale * draws @ exposure + 1e-9
    ratios = _propensity_ratios(scale * draws @ clicks, best * (higher / best) ** errors)
    parts = dict(zip(QUERIES, ([0, 1], [0], [1]), strict=True))
    ranker, counting = (
        {
            name: _lift(
                moves[:, order, part].sum(axis=1), draws, ratios, sum(searches[p] for p in part)
            )
            for name, part in parts.items()
        }
        for order in range(2)
    )
    return ranker, counting


def _propensity_ratios(clicks: Floats, exposure: Floats) -> Floats:
    """Return `θ(new) / θ(old)`. θ is a position's clicks over the attraction of what it showed."""
    overall = (clicks.sum(axis=1, keepdims=True) + 1) / (exposure.sum(axis=1, keepdims=True) + 1)
    seen = (clicks + _PRIOR_RESULTS * overall) / (exposure + _PRIOR_RESULTS)
    ratios: Floats = np.minimum(seen[:, None, :] / seen[:, :, None], _LARGEST_RATIO)
    return ratios


def _lift(moves: Floats, draws: Floats, ratios: Floats, searches: int) -> Lift:
    clicks = moves.sum(axis=(1, 2))
    if clicks.sum() < FEWEST_CLICKS or np.count_nonzero(clicks) < _FEWEST_BLOCKS:
        return Lift(None, None, None, searches, int(clicks.sum()))
    changes = (np.tensordot(draws, moves, 1) * (ratios - 1)).sum(axis=(1, 2)) / (draws @ clicks)
    low, high = np.quantile(changes[1:], [0.025, 0.975]).tolist()
    return Lift(float(changes[0]), low, high, searches, int(clicks.sum()))
