"""Flexible-metric nearest neighbours."""

from dataclasses import dataclass

from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import Rows
from streamdml.compiled import dann, flexible
from streamdml.neighbors.local import LocalKNN, Places


@dataclass(kw_only=True, eq=False, repr=False)
class FlexibleKNN(LocalKNN):
    """Friedman's (1994) flexible metric: a box shrinks around each query, until k rows are left.

    It narrows most along the features that tell the classes apart there. Like a tree, it suits
    data in which a few of the features matter, each for itself.

    Parameters
    ----------
    method
        "machete" cuts along the most relevant feature. "scythe" cuts along all, by their relevance.
    keep
        The share of the rows that each cut leaves.
    n_neighbors, standardize
        As for every `LocalKNN`.

    """

    method: str = "machete"
    keep: float = 0.8

    def _learn(self, points: Floats, labels: Rows) -> None:
        self._rows = dann.stored(points, labels)

    def _nearest(self, points: Floats) -> Places:
        queries, is_machete = dann.singles(points), self.method == "machete"
        return flexible.neighbors(self._rows, queries, is_machete, float(self.keep), self._voters)
