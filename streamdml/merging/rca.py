"""RCA's statistics, which merge exactly."""

from collections.abc import Hashable, Sequence

import numpy as np

from streamdml.compiled.layout import Column, Scalar
from streamdml.compiled.rca import HEADER, TOUCHED, WEIGHT, Pool
from streamdml.merging.share import Share
from streamdml.online.rca import OnlineRCA
from streamdml.storage import key_from_json, key_to_json
from streamdml.validation.values import Floats

_Part = tuple[float, Floats, float]  # of a chunklet: its weight, its mean, and one point's weight


def add_statistics(learner: OnlineRCA, share: Share) -> None:
    """A class goes by its label, as its code differs from learner to learner."""
    labels, pool = learner._window.labels, learner._pool
    names = [
        ("label", labels[name]) if isinstance(name, int) else name
        for name in learner._chunklets._rows
    ]
    chunklets = np.array([learner._overall, *learner._chunklets._rows.values()])
    ages = learner._arrays.scalars[Scalar.CLOCK] - chunklets[:, TOUCHED]
    share.values["chunklets"] = list(map(key_to_json, names))
    share.values["freedom"] = float(pool[Pool.FREEDOM])
    share.arrays.update(scatters=learner._folded(learner._ridge())[0], means=chunklets[:, HEADER:])
    share.arrays["members"] = chunklets[:, WEIGHT] * pool[Pool.KEEP] ** ages


def merge_statistics(merged: OnlineRCA, shares: Sequence[Share]) -> None:
    """`S = Σ Sᵢ + Σ n (m - m̄)(m - m̄)ᵀ`, the second sum over the parts of shared chunklets."""
    features, center = merged._features, merged._arrays.columns[Column.CENTER]
    chunklets: dict[Hashable, list[_Part]] = {}
    for share in shares:
        means = share.table("means", features, np.nan)
        means = np.where(np.isnan(means), center, means)
        weights = share.arrays["weights"]
        usual = float(weights.mean()) if len(weights) else 1.0
        names = [None, *map(key_from_json, share.values["chunklets"])]
        for name, members, mean in zip(names, share.arrays["members"], means, strict=True):
            if members:
                chunklets.setdefault(name, []).append((members, mean, min(usual, members)))
    between_all = _between(chunklets.pop(None, []), features.width)
    shared = [parts for parts in chunklets.values() if len(parts) > 1]
    between = [_between(parts, features.width) for parts in shared]

    scatters = [share.table("scatters", features) for share in shares]
    rows = [np.vstack([*(each[0] for each in scatters), *between])]
    if len(merged._scatters) > 1:
        rows.append(np.vstack([*(each[1] for each in scatters), between_all]))
    longest = max(map(len, rows))
    merged._pending = np.array([np.pad(part, [(0, longest - len(part)), (0, 0)]) for part in rows])
    # Each part lost a degree of freedom to its mean, and the whole loses just one.
    regained = sum(usual for parts in shared for _, _, usual in parts[1:])
    pool = merged._pool
    pool[Pool.FREEDOM] = sum(share.values["freedom"] for share in shares) + regained
    pool[Pool.PENDING], pool[Pool.KEEP] = longest, 1
    merged._refresh()
    pool[Pool.KEEP] = 1 - merged.forgetting


def _between(parts: list[_Part], width: int) -> Floats:
    if not parts:
        return np.empty((0, width))
    members, means, _ = map(np.array, zip(*parts, strict=True))
    offsets = means - means[0]
    rows: Floats = np.sqrt(members)[:, None] * (offsets - members @ offsets / members.sum())
    return rows
