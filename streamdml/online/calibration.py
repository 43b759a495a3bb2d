"""From a distance to the probability that a pair is similar."""

import math

from streamdml.compiled.layout import DistanceStat, Floats


def probability_similar(distance_stats: Floats, squared: float) -> float:
    """Return the probability that a pair is similar, given its squared distance p.

    `log p` is taken as normal within each kind of pair, and both kinds as equally common. The
    log-odds are then `(midpoint - log p) · gap / variance`: a linear discriminant.
    """
    similar = distance_stats[DistanceStat.SIMILAR]
    dissimilar = distance_stats[DistanceStat.DISSIMILAR]
    seen = [stat for stat in (similar, dissimilar) if stat[0]]
    if not seen:
        return 0.5
    variance = max(sum(stat[2] for stat in seen) / len(seen), 0.01)
    deviation = math.sqrt(variance)
    # A kind that was never seen is put three deviations from the other.
    near = similar[1] if similar[0] else dissimilar[1] - 3 * deviation
    far = dissimilar[1] if dissimilar[0] else similar[1] + 3 * deviation
    gap = max(far - near, 0.05 * deviation)  # Nearer always means likelier.
    log_odds = ((near + far) / 2 - math.log(max(squared, 1e-300))) * gap / variance
    return (1 + math.tanh(log_odds / 2)) / 2
