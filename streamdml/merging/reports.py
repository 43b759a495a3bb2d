"""One report from those of many learners."""

from collections import Counter
from collections.abc import Sequence
from typing import Any


def pooled_report(reports: Sequence[dict[str, Any]], weights: Sequence[float]) -> dict[str, Any]:
    """Counts add up, scores are averaged, and the leader is the one with most weight behind it."""
    pooled: dict[str, Any] = {}
    for name, example in reports[0].items():
        said = [(report[name], weight) for report, weight in zip(reports, weights, strict=True)]
        if isinstance(example, dict):
            keys = dict.fromkeys(key for scores, _ in said for key in scores)
            means = {k: _mean([(scores[k], w) for scores, w in said if k in scores]) for k in keys}
            pooled[name] = dict(sorted(means.items(), key=lambda pair: -pair[1]))
        elif isinstance(example, str):
            votes: Counter[str] = Counter()
            for value, weight in said:
                votes.update({value: weight})
            pooled[name] = votes.most_common(1)[0][0]
        elif isinstance(example, float):
            pooled[name] = _mean(said)
        else:
            pooled[name] = sum(value for value, _ in said)
    return pooled


def _mean(said: list[tuple[float, float]]) -> float:
    return sum(value * weight for value, weight in said) / (sum(w for _, w in said) or 1.0)
