"""The change in clicks under a new order, by inverse propensity scoring.

Li et al. (2018), "Offline evaluation of ranking policies with click models". If a position is seen
with the chance θ, a click on a result that moves from a to b counts as `θ(b) / θ(a)` clicks.

θ is estimated from each list's results down to its first click. Users may also leave after a click,
as in the dependent click model (Guo, Liu and Wang 2009). Let S be the chance of not having left
before a position. The change `θ(b) / θ(a) - 1` is won at the positions between, while the click was
logged at a, so it is weighted by `√(S(b) / S(a))`.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.evaluation.result import QUERIES, Lift
from streamdml.search.click_model import BINS, position_bins
from streamdml.search.examples import Example
from streamdml.search.interleaving import preference, verdict
from streamdml.search.replay import Replayed

FEWEST_CLICKS, _FEWEST_BLOCKS = 200, 20
_BLOCKS, _RESAMPLES = 499, 1000
_PRIOR_RESULTS, _USUAL_COUNT = 20, 5
_LARGEST_RATIO, _SUREST = 10.0, 0.9
_MODEL_ERROR = (
    1.5  # The ranker's click model knows nothing of leaving, so its errors are too small.
)


def lifts(
    lists: Iterable[Replayed], is_confounded: bool
) -> tuple[dict[str, Lift], dict[str, Lift]]:
    """Return the lifts of the ranker and of counting.

    Searches are dealt into blocks, with each user's in one. The intervals come from a bootstrap of
    the blocks, which estimates θ anew each time. It also draws the weight of the user's own score,
    on which depends how much of the fall in clicks down a list is put down to position. A log
    `is_confounded` if it does not show that at all, and
    then any share of the fall is taken to be as likely as any other.
    """
    lists, searches = list(lists), [0, 0]
    exposure, clicks = np.zeros((2, _BLOCKS, BINS)), np.zeros((_BLOCKS, BINS))
    for number, each in enumerate(lists):
        block, read = (each.user or number) % _BLOCKS, _read(each)
        bins = position_bins(read)
        # A frequent query keeps its results in place, so its clicks say little of position.
        weight = _USUAL_COUNT / (_USUAL_COUNT + each.earlier)
        exposure[:, block] += [np.bincount(bins, weight * x[:read], BINS) for x in each.attraction]
        clicks[block, bins[-1]] += weight * bool(each.clicked)
        searches[not each.earlier] += 1
    rates = clicks.sum(axis=0) / (exposure[0].sum(axis=0) + 1e-9)
    leaving = rates[0] * _chance_of_leaving(lists, rates)

    # By block, order, whether the query is unseen, old position and new position. Each entry is the
    # clicks, plus 1j times their weight.
    moves = np.zeros((_BLOCKS, 2, 2, BINS, BINS), complex)
    for number, each in enumerate(lists):
        own, bins = moves[(each.user or number) % _BLOCKS], position_bins(len(each.by_ranker))
        stays = np.log1p(-np.minimum(leaving * each.attraction[0], _SUREST))
        for order, ranks in enumerate((each.by_ranker, each.by_counting)):
            for at in each.clicked:
                weight = np.exp((stays[: ranks[at]].sum() - stays[:at].sum()) / 2)
                place = order, int(not each.earlier), bins[at], bins[ranks[at]]
                own[place] += 1 + 1j * min(weight, _LARGEST_RATIO)

    random = np.random.default_rng(0)
    draws = random.exponential(size=(_RESAMPLES + 1, _BLOCKS))
    errors = random.normal(scale=_MODEL_ERROR, size=(_RESAMPLES + 1, 1))
    draws[0], errors[0] = 1, 0  # the log as it is
    if is_confounded:
        errors = np.c_[np.r_[0.5, random.uniform(size=_RESAMPLES)]]
    # Back to a mean weight of 1, which the prior is meant for.
    scale = max(sum(bool(each.clicked) for each in lists), 1) / (clicks.sum() or 1)
    best, higher = scale * draws @ exposure + 1e-9
    ratios = _propensity_ratios(scale * draws @ clicks, best * (higher / best) ** errors)
    parts = dict(zip(QUERIES, ([0, 1], [0], [1]), strict=True))
    ranker, counting = (
        {
            name: _lift(
                moves[:, order, part].sum(axis=1),
                draws,
                ratios,
                sum(searches[p] for p in part),
                is_confounded,
            )
            for name, part in parts.items()
        }
        for order in range(2)
    )
    return ranker, counting


def _read(each: Replayed) -> int:
    return each.clicked[0] + 1 if each.clicked else len(each.by_ranker)


def _chance_of_leaving(lists: list[Replayed], rates: Floats) -> float:
    """Return the share of second clicks that is missing, given the rates of first ones."""
    found = expected = 1.0
    for each in (each for each in lists if each.clicked):
        chances = rates[position_bins(len(each.by_ranker))] * each.attraction[0]
        found += len(each.clicked) > 1
        expected += 1 - np.prod(1 - np.minimum(chances[_read(each) :], _SUREST))
    return max(1 - found / expected, 0.0)


def _propensity_ratios(clicks: Floats, exposure: Floats) -> Floats:
    """Return `θ(new) / θ(old)`. θ is a position's clicks over the attraction of what it showed."""
    overall = (clicks.sum(axis=1, keepdims=True) + 1) / (exposure.sum(axis=1, keepdims=True) + 1)
    seen = (clicks + _PRIOR_RESULTS * overall) / (exposure + _PRIOR_RESULTS)
    ratios: Floats = np.minimum(seen[:, None, :] / seen[:, :, None], _LARGEST_RATIO)
    return ratios


def _lift(moves: Floats, draws: Floats, ratios: Floats, searches: int, is_confounded: bool) -> Lift:
    clicks = moves.real.sum(axis=(1, 2))
    if clicks.sum() < FEWEST_CLICKS or np.count_nonzero(clicks) < _FEWEST_BLOCKS:
        return Lift(None, None, None, searches, int(clicks.sum()))
    gained = np.tensordot(draws, moves.imag, 1) * (ratios - 1)
    changes = gained.sum(axis=(1, 2)) / (draws @ clicks)
    low, high = np.quantile(changes[1:], [0.025, 0.975]).tolist()
    if is_confounded and np.trace(moves.real.sum(axis=0)) < clicks.sum():
        # If position plays no part, no order gains anything.
        figures = float(changes[0]), min(low, 0.0), max(high, 0.0)
        return Lift(*figures, searches, int(clicks.sum()), is_confounded=True)
    return Lift(float(changes[0]), low, high, searches, int(clicks.sum()))


def preferences(examples: Iterable[Example]) -> tuple[float | None, float | None, float | None]:
    """Return the share of decided searches that the learned order won, and its 95% interval.

    Where a user's searches agree, they count as fewer: by the design effect of Kish (1965).
    """
    by_user, wins, decided = defaultdict[int, complex](complex), 0, 0  # margin + searches · 1j
    for number, example in enumerate(examples):
        if sign := verdict(example):
            wins, decided = wins + (sign > 0), decided + 1
            by_user[example.user or -number] += sign + 1j
    if not decided:
        return None, None, None
    sums, mean = np.array(list(by_user.values())), 2 * wins / decided - 1
    effect = np.square(sums.real - mean * sums.imag).sum() / (decided * (1 - mean**2) or 1)
    effect = max(float(effect), 1.0)
    return preference(wins / effect, (decided - wins) / effect) or (None, None, None)
