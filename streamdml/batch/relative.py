"""Feature weights from relative comparisons."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch import sampling, scatter
from streamdml.batch.base import FromTriplets
from streamdml.batch.evidence import Evidence
from streamdml.batch.iterative import IterativeSolver, Run
from streamdml.errors import InputError

# L-BFGS stalls at the hinge's corner, so the hinge is smoothed over less and less of the margin.
_SMOOTHINGS = (1.0, 0.1, 0.01, 0.001)


@dataclass(kw_only=True, eq=False, repr=False)
class RelativeMetric(IterativeSolver, FromTriplets):
    """A weight for each feature, from triplets or labels (Schultz and Joachims 2004).

    Any vector store can use the result: multiply each column by its entry on the diagonal.

    Parameters
    ----------
    C
        The cost of a triplet that misses its margin.
    n_neighbors, max_pairs
        Labels pair each row with its nearest so many of its class and of the rest, up to this
        many pairs in all.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    """

    C: float = 1.0
    n_neighbors: int = 3
    max_pairs: int = 40_000
    max_iter: int = 5000
    tol: float = 1e-6

    _takes = ("labels", "triplets")
    _uses_neighbors = True

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        # So that C means the same in any unit, the features' mean variance is made 1.
        unit = float(evidence.points.std())
        X = evidence.points / unit
        local = sampling.local_triplets(evidence, self.n_neighbors, self.max_pairs // 2, run.random)
        triplets = np.vstack([evidence.triplets, local])
        gaps = scatter.differences(X, triplets[:, [0, 2]]) ** 2
        gaps -= scatter.differences(X, triplets[:, [0, 1]]) ** 2
        if not gaps.any():
            raise InputError("in no triplet do the near and the far point differ")
        w = np.ones(X.shape[1]) if run.init is None else np.square(run.init * unit).sum(axis=0)
        for smoothing in _SMOOTHINGS:
            w = run.descent.run(partial(_loss, gaps, self.C, smoothing), w, least=0)
        # The floor leaves a metric even if no feature agrees with the triplets.
        return np.diag(np.sqrt(w + 1e-12 * (not w.any())) / unit)

    @property
    def _mixes_features(self) -> bool:
        return False


def _loss(gaps: Floats, C: float, smoothing: float, w: Floats) -> tuple[float, Floats]:
    """Return ½‖w‖² + C Σ max(0, 1 + p(anchor, near) - p(anchor, far)), and its gradient.

    This is the loss of Schultz and Joachims (2004), with the hinge smoothed over `smoothing`.
    """
    shortfalls = 1 - gaps @ w
    slopes = np.clip(shortfalls / smoothing, 0, 1)
    value = w @ w / 2 + C * slopes @ (shortfalls - smoothing * slopes / 2)
    return float(value), w - C * slopes @ gaps
