"""From a distance to the probability that a pair is similar."""

import math

import numpy as np

from streamdml.compiled.layout import DistanceStat, Floats

FEWEST_JUDGED = 5  # pairs of a kind, from which labelled rows no longer count
_SUREST_OF_HALF = 2.5  # log-odds


def log_odds(distance_stats: Floats, distances: Floats) -> Floats:
    """Return the log-odds that pairs are similar, given each one's distance, whose square is p.

    `log p` is taken as normal within each kind of pair, and both kinds as equally common. The
    log-odds are then `(midpoint - log p) · gap / variance`: a linear discriminant.
    """
    similar, dissimilar = distance_stats[DistanceStat.JUDGED_SIMILAR :][:2]
    if min(similar[0], dissimilar[0]) < FEWEST_JUDGED:
        similar, dissimilar = distance_stats[DistanceStat.SIMILAR :][:2]
    seen = [stat for stat in (similar, dissimilar) if stat[0]]
    if not seen:
        return np.zeros(len(distances))
    variance = max(sum(stat[2] for stat in seen) / len(seen), 0.01)
    deviation = math.sqrt(variance)
    # A kind that was never seen is put three deviations from the other.
    near = similar[1] if similar[0] else dissimilar[1] - 3 * deviation
    far = dissimilar[1] if dissimilar[0] else similar[1] + 3 * deviation
    gap = max(far - near, 0.05 * deviation)  # Nearer always means likelier.
    odds: Floats = ((near + far) / 2 - 2 * np.log(distances.clip(1e-150, 1e150))) * gap / variance
    return odds


def most_log_odds(shares: Floats) -> Floats:
    """Return how sure of a match it may be, where only these shares of two records were compared.

    Strangers agree on one or two columns by chance, which whole records' distances do not show.
    """
    with np.errstate(divide="ignore"):
        return _SUREST_OF_HALF * shares / np.maximum(1 - shares, 0)


def probabilities(even_log_odds: Floats, prior: float) -> Floats:
    """Apply Bayes' rule to log-odds that took both kinds of pair to be equally common."""
    halves: Floats = np.tanh((even_log_odds + math.log(prior / (1 - prior))) / 2) / 2
    return 0.5 + halves
