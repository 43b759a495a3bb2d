"""Every batch method by name: solvers, their kernel forms, other maps, and local classifiers."""

import inspect
from collections.abc import Mapping
from typing import Any

from streamdml import batch
from streamdml.base.validation.options import made
from streamdml.batch.base import Map
from streamdml.batch.catalog import LINEAR, make_solver, plain_name
from streamdml.batch.kernel import Kernelized
from streamdml.errors import InputError, brief
from streamdml.neighbors.dann import DANN
from streamdml.neighbors.flexible import FlexibleKNN
from streamdml.neighbors.local import LocalKNN
from streamdml.neighbors.multimetric import MultiMetricLMNN
from streamdml.neighbors.scoring import VOTERS
from streamdml.neighbors.svm import SVMWeightedKNN

Method = Map | LocalKNN

_OTHERS: dict[str, type[Method]] = {
    "dann": DANN,
    "flexible-knn": FlexibleKNN,
    "multi-metric-lmnn": MultiMetricLMNN,
    "svm-weighted-knn": SVMWeightedKNN,
    "kernel-pca": batch.KernelPCA,
    "mds": batch.MDS,
    "isomap": batch.Isomap,
    "lle": batch.LLE,
    "laplacian-eigenmaps": batch.LaplacianEigenmaps,
}
_KERNEL_FORMS = [f"kernel-{name}" for name in ("itml", "rca", "dca", "lda", "lfda", "lmnn")]
NAMES = [*LINEAR, *_KERNEL_FORMS, *_OTHERS]


def make_method(name: str, options: Mapping[str, Any], seed: int) -> Method:
    plain = plain_name(name)
    kind = next((kind for known, kind in _OTHERS.items() if plain_name(known) == plain), None)
    if kind is not None:
        preset = {"random_state": seed} if hasattr(kind, "random_state") else {}
        preset |= {"n_neighbors": VOTERS} if issubclass(kind, LocalKNN) else {}
        return made(kind, preset | dict(options))
    inner = plain.removeprefix("kernel")
    if inner not in LINEAR:
        raise InputError(f"there is no solver {brief(name)}: choose from {', '.join(NAMES)}")
    if inner == plain:
        return make_solver(inner, options, seed)
    own = inspect.signature(Kernelized).parameters.keys() - {"solver"}
    theirs = {key.removeprefix("solver__"): options[key] for key in options if key not in own}
    ours: dict[str, Any] = {"random_state": seed} | {
        key: options[key] for key in options if key in own
    }
    return Kernelized(make_solver(inner, theirs, seed), **ours)


def has_option(method: Method, option: str) -> bool:
    return not {option, f"solver__{option}"}.isdisjoint(method.get_params())


def title(method: Method) -> str:
    name = type(method).__name__
    return f"{name}({title(method.solver)})" if isinstance(method, Kernelized) else name
