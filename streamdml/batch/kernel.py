"""The kernel form of any solver, and kernel PCA."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.metaestimators import available_if

from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.batch.base import Solver, fit_evidence, is_supervised, map_points
from streamdml.batch.embedding import Embedding, NonlinearMap
from streamdml.batch.evidence import Evidence
from streamdml.batch.graph import distinct
from streamdml.errors import InputError, brief

MOST_LANDMARKS = 5_000
_MOST_SKEW = 3
_KERNELS = ("rbf", "laplacian", "poly", "linear", "cosine")


@dataclass(kw_only=True, eq=False, repr=False)
class _WithKernel(NonlinearMap):
    """A non-linear map that has a kernel and its options."""

    kernel: Any = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    def _kernel_options(self, points: Floats) -> dict[str, Any]:
        if callable(self.kernel):
            return {"kernel": self.kernel}
        if self.kernel not in _KERNELS:
            raise InputError(
                f"kernel must be a function or one of {_KERNELS}, not {brief(self.kernel)}"
            )
        size = np.abs if self.kernel == "laplacian" else np.square
        sizes = size(points).sum(axis=1)
        middle = np.median(points, axis=0) if self._may_center else 0
        # The median keeps one outlier from widening the kernel until it is flat.
        robust = _MOST_SKEW * np.median(size(points - middle).sum(axis=1)) or np.inf
        self.gamma_ = self.gamma or float(1 / min(sizes.mean(), robust))
        options = {"gamma": self.gamma_, "degree": self.degree, "coef0": self.coef0}
        with np.errstate(over="ignore"):
            longest = points[None, sizes.argmax()]
            largest = pairwise_kernels(longest, metric=self.kernel, filter_params=True, **options)
        if not largest < 1e100:
            raise InputError("the kernel's values overflow: lower gamma or degree, or standardize")
        return {"kernel": self.kernel} | options

    @property
    def _may_center(self) -> bool:
        return self.kernel in ("rbf", "laplacian", "linear")


@dataclass(kw_only=True, eq=False, repr=False)
class KernelPCA(Embedding, _WithKernel):
    """scikit-learn's kernel PCA (Schölkopf et al. 1998), for up to 10,000 rows.

    For more, `Kernelized(PCA())` comes close.

    Parameters
    ----------
    n_components
        The number of dimensions to map to.
    kernel, gamma, degree, coef0
        As for `Kernelized`.
    standardize
        Scale each feature first. Off by default.

    Attributes
    ----------
    gamma_
        The `gamma` that a named kernel was given.

    """

    def _embed(self, points: Floats) -> Any:
        self._require_size(len(points))
        options = self._kernel_options(points)
        # scikit-learn's KernelPCA takes fewer kernels by name.
        options |= {"metric": options["kernel"], "Y": points.copy(), "filter_params": True}
        del options["kernel"]
        return make_pipeline(
            FunctionTransformer(pairwise_kernels, kw_args=options),
            decomposition.KernelPCA(self.n_components, kernel="precomputed", random_state=0),
        ).fit(points)


def _solver_has(method: str) -> Any:
    return available_if(lambda kernelized: hasattr(kernelized.solver, method))


@dataclass(eq=False, repr=False)
class Kernelized(_WithKernel):
    """The kernel form of a solver: it runs on a Nyström map (Williams and Seeger 2001).

    It learns from whatever the solver does. The result is not a `Metric`: use it in a `Pipeline`.

    Parameters
    ----------
    solver
        Such as `ITML()` or `LFDA()`. A copy is fitted, with its own `standardize` off, since the
        kernel sets the sizes of the mapped features.
    kernel
        "rbf", "laplacian", "poly", "linear", "cosine", or a function of two rows.
    gamma, degree, coef0
        As in scikit-learn. By default `gamma` is 1 over the sum of the features' variances, or
        the like for other kernels, less the part of any outliers.
    n_landmarks
        The rows that the map is built on, up to 5,000. With all rows, the kernel is exact.
    standardize
        Scale each feature before the kernel sees it.
    random_state
        It draws the landmarks, and seeds a solver that has no seed.

    Attributes
    ----------
    solver_
        The fitted copy of `solver`.
    gamma_
        The `gamma` that a named kernel was given.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from streamdml.batch import LDA
    >>> X, y = make_circles(400, noise=0.08, factor=0.4, random_state=0)
    >>> z = Kernelized(LDA(), random_state=0).fit_transform(X, y)[:, 0]
    >>> len(set(zip(z > 0, y)))  # Each ring has its own side of 0.
    2

    """

    solver: Any
    _: KW_ONLY
    n_landmarks: int = 300
    standardize: bool = True
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from rows and their classes."""
        points = checks.table(self, X, reset=True)
        self._fit_landmarks(points).fit(self._lifted(points), y)
        return self._end(points)

    @_solver_has("fit_pairs")  # type: ignore[untyped-decorator]
    def fit_pairs(self, A: Any, B: Any, similar: Any = None, *, distance: Any = None) -> Self:
        """Learn from pairs, where the solver can. Only `ITML` takes `distance`."""
        return self._fit_tables("fit_pairs", [A, B], similar, distance=distance)

    @_solver_has("fit_triplets")  # type: ignore[untyped-decorator]
    def fit_triplets(self, anchors: Any, near: Any, far: Any) -> Self:
        """Learn from triplets, where the solver can."""
        return self._fit_tables("fit_triplets", [anchors, near, far])

    @_solver_has("fit_chunklets")  # type: ignore[untyped-decorator]
    def fit_chunklets(self, X: Any, groups: Any, conflicts: Any = None) -> Self:
        """Learn from rows and their groups, where the solver can. Only `DCA` takes `conflicts`."""
        return self._fit_tables("fit_chunklets", [X], groups, conflicts=conflicts)

    @property
    def _takes(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.solver._takes)

    @property
    def _is_supervised(self) -> bool:  # type: ignore[override]
        return is_supervised(self.solver)

    def _fit(self, evidence: Evidence) -> Self:
        solver = self._fit_landmarks(evidence.points)
        fit_evidence(solver, dataclasses.replace(evidence, points=self._lifted(evidence.points)))
        return self._end(evidence.points)

    def _fit_tables(self, method: str, tables: list[Any], *targets: Any, **optional: Any) -> Self:
        given = {name: value for name, value in optional.items() if value is not None}
        points = checks.tuples(self, *tables)[0]
        fit = getattr(self._fit_landmarks(points), method)
        fit(*np.split(self._lifted(points), len(tables)), *targets, **given)
        return self._end(points)

    def _fit_landmarks(self, points: Floats) -> Solver:
        """Make the Nyström map, and return the solver that is to be fitted on it."""
        if not isinstance(self.solver, Solver):
            raise InputError(f"solver must be a batch solver, as ITML(), not {brief(self.solver)}")
        points, seed = distinct(self._begin(points)), checks.seed(self.random_state)
        count = min(self.n_landmarks, len(points))
        if count > MOST_LANDMARKS:
            raise InputError(
                f"n_landmarks is {self.n_landmarks:,}, over the limit of {MOST_LANDMARKS:,}: "
                "the map holds all pairs of them"
            )
        if (getattr(self.solver, "n_components", None) or 0) > count:
            raise InputError(f"the solver's n_components is more than the {count} landmarks")
        options = self._kernel_options(points)
        self._nystroem = Nystroem(n_components=count, random_state=seed, **options)
        self._nystroem.set_output(transform="default").fit(points)
        solver: Solver = clone(self.solver).set_params(standardize=False)
        if getattr(solver, "random_state", seed) is None:
            solver.set_params(random_state=seed)
        self.solver_ = solver
        return solver

    def _lifted(self, points: Floats) -> Floats:
        lifted: Floats = self._nystroem.transform(self._scaled(points))
        return lifted

    def _place(self, points: Floats) -> Floats:
        return map_points(self.solver_, self._nystroem.transform(points))
