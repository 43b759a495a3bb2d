"""Checks on what users pass to a solver."""

import contextlib
import functools
import numbers
import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows, numbered
from streamdml.errors import InputError, brief
from streamdml.validation import evidence as evidence_checks
from streamdml.validation import frames
from streamdml.validation.options import require_between, require_whole
from streamdml.validation.values import LARGEST_VALUE, Floats, is_missing

# An option means the same wherever it appears.
_LEAST = {"n_components": 1, "n_neighbors": 1, "n_candidates": 1, "max_iter": 1, "max_pairs": 1}
_LEAST |= {"retarget": 0, "sample_size": 4, "n_prototypes": 1, "n_landmarks": 2, "degree": 1}
_LEAST |= {"neighborhood_size": 2, "n_rounds": 1, "n_parts": 1}
_RANGES: dict[str, tuple[float, float]] = {
    "regularization": (0, 1e12),
    "tol": (0, 1),
    "max_seconds": (0, 1e12),
}
_RANGES |= {"push": (0, 1), "shrinkage": (0, 1), "penalty": (0, 1e12)}
_RANGES |= {"gamma": (1e-12, 1e12), "C": (1e-12, 1e12), "bandwidth": (1e-12, 1e12)}
_RANGES |= {"beta": (0, 1), "coef0": (0, 1e12), "epsilon": (1e-6, 1e12), "keep": (0.01, 0.99)}
_RANGES |= {"sharpness": (0, 100)}
_CHOICES: dict[str, tuple[Any, ...]] = {"standardize": (True, False), "diagonal": (True, False)}
_CHOICES |= {"affinity": ("local", "knn", "gaussian"), "whiten": (True, False)}
_CHOICES |= {"method": ("machete", "scythe")}


def options(estimator: Any, width: int | None) -> None:
    """Check an estimator's options.

    An option that is None by default may be None. `width` is the upper limit of `n_components`.
    """
    for name, value in estimator.get_params(deep=False).items():
        if value is None and getattr(type(estimator), name, None) is None:
            continue
        if name in _LEAST:
            require_whole(name, value, _LEAST[name])
        elif name in _RANGES:
            require_between(name, value, *_RANGES[name])
        elif name in _CHOICES and value not in _CHOICES[name]:
            raise InputError(f"{name} must be one of {_CHOICES[name]}, not {brief(value)}")
    if width is not None and (getattr(estimator, "n_components", None) or 0) > width:
        raise InputError(
            f"n_components is {estimator.n_components}, but there are {width} features"
        )


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be None, a whole number or a generator, not {brief(random_state)}"
        ) from None


def seed(random_state: Any) -> int:
    """Return a seed for scikit-learn, which takes no generator."""
    return int(generator(random_state).integers(2**31))


def table(estimator: Any, X: Any, *, reset: bool) -> Floats:
    """Return `X` as checked floats. With `reset`, record its features on the estimator."""
    if frames.is_frame(X) and not hasattr(X, "sparse"):  # This names a column that is not numbers.
        frames.read_columns(X[:1], range(len(X.columns)))
    with as_input_errors():
        rows: Floats = validate_data(
            estimator, X, reset=reset, dtype=np.float64, order="C", ensure_all_finite=False
        )
    if not (fine := np.abs(rows) <= LARGEST_VALUE).all():
        row, column = np.argwhere(~fine)[0]
        name = getattr(estimator, "feature_names_in_", range(rows.shape[1]))[column]
        value = rows[row, column]
        raise InputError(
            f"row {row}: feature {brief(name)} is NaN. Fill missing values first, as "
            "scikit-learn's SimpleImputer does"
            if np.isnan(value)
            else f"row {row}: feature {brief(name)} is {value}, and the limit is {LARGEST_VALUE:g}"
        )
    return rows


def require_target(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None")


def labeled(estimator: Any, X: Any, y: Any, unlabeled: Hashable) -> tuple[Floats, Rows]:
    """Return the checked rows, and the class number of each, which is `NONE` if it is unlabeled."""
    require_target(estimator, y)
    points, known = table(estimator, X, reset=True), dict[Hashable, int]()
    labels = numbered(_column(y, len(points), "y"), known)
    for label, number in known.items():
        if means_none(label, unlabeled):
            labels[labels == number] = NONE
        elif is_missing(label):
            raise _missing_label(int(np.argmax(labels == number)))
        elif isinstance(label, float) and not label.is_integer():
            raise InputError(f"y must hold classes, not continuous values such as {label}")
    if (labels == NONE).all():
        raise InputError("every row is unlabeled")
    return points, labels


def plain_keys(column: Any, role: str) -> Any:
    """Return a column of labels or groups as it is, or as a list if it held arrays or tensors."""
    listed = column
    if not isinstance(column, list | tuple):
        if not hasattr(column, "__array__") or (array := np.asarray(column)).dtype != object:
            return column
        if not array.ndim or array.size != len(array):
            return column
        listed = array.ravel()
    if set(map(type, listed)) <= evidence_checks.PLAIN_KEYS:
        return column
    unwrap = functools.partial(evidence_checks.unwrapped, role=role)
    plain = evidence_checks.each(listed, len(listed), unwrap, role)
    return column if all(map(operator.is_, plain, listed)) else plain


def means_none(label: Hashable, unlabeled: Hashable) -> bool:
    """Tell whether a label marks its row as unlabeled.

    Among text labels, as in a CSV file or a NumPy array of text, a -1 has turned into text too.
    """
    if unlabeled is None:
        return False
    return is_missing(label) or label in (unlabeled, str(unlabeled), f"{unlabeled}.0", "")


def require_present(labels: Iterable[Any]) -> None:
    for row, label in enumerate(labels):
        if is_missing(label):
            raise _missing_label(row)


def _missing_label(row: int) -> InputError:
    return InputError(f"row {row}: the label is missing (NaN or None)")


def classes(evidence: Evidence) -> None:
    """Require that labels, if they are the only evidence, give similar and dissimilar pairs."""
    found = Partition(evidence.labels)
    if not len(found) or evidence.size > len(found.rows):
        return
    if len(found) == 1:
        beside = " beside the unlabeled rows" if len(found.rows) < len(evidence.labels) else ""
        raise InputError(
            f"there is only one class or group{beside}, and a metric needs two or more"
        )
    if found.sizes.max() == 1:
        raise InputError(
            "every class or group has just one row, so no two rows are known to be alike"
        )


def tuples(estimator: Any, *tables: Any) -> tuple[Floats, Rows]:
    """Return the rows of all tables as one, and the row numbers of each pair or triplet."""
    shapes = [_shape(part) for part in tables]
    if len({shape[1:] for shape in shapes}) > 1:
        raise InputError(
            f"the tables must have equally many columns, but their shapes are {shapes}"
        )
    parts = [table(estimator, part, reset=not place) for place, part in enumerate(tables)]
    if len(set(sizes := list(map(len, parts)))) > 1:
        raise InputError(f"the tables must have equally many rows, not {sizes}")
    points = np.vstack(parts)
    return points, as_rows(np.arange(len(points)).reshape(len(parts), -1).T, len(parts))


def pairs(estimator: Any, A: Any, B: Any, similar: Any, distance: Any) -> Evidence:
    points, rows = tuples(estimator, A, B)
    verdicts, are_distances = evidence_checks.verdicts(similar, distance, len(rows))
    if are_distances:
        return Evidence(points, measured=rows, distances=verdicts)
    return Evidence(points, similar=rows[verdicts == 1], dissimilar=rows[verdicts == 0])


def chunklets(estimator: Any, X: Any, groups: Any, conflicts: Any = ()) -> Evidence:
    points, known = table(estimator, X, reset=True), dict[Hashable, int]()
    parts = numbered(_column(groups, len(points), "groups"), known)
    # NumPy turns a -1 among names into text.
    nones = (-1, "-1", estimator.unlabeled)
    unassigned = [name for name in known if is_missing(name) or name in nones]
    parts[np.isin(parts, [known.pop(name) for name in unassigned])] = NONE
    different = []
    for pair in conflicts:
        names = plain_keys(list(pair), "group") if np.iterable(pair) else []
        if len(names) != 2 or not all(isinstance(n, Hashable) and n in known for n in names):
            raise InputError(f"a conflict is a pair of groups that have rows, not {brief(pair)}")
        if names[0] == names[1]:
            raise InputError(f"group {brief(names[0])} cannot differ from itself")
        different.append([known[name] for name in names])
    return Evidence(points, chunklets=parts, conflicts=as_rows(different, 2))


def _shape(table: Any) -> tuple[int, ...]:
    with as_input_errors():
        return tuple(table.shape if hasattr(table, "shape") else np.shape(table))


def _column(values: Any, count: int, name: str) -> list[Hashable]:
    if frames.is_frame(values) or (hasattr(values, "__array__") and not hasattr(values, "to_list")):
        values = np.asarray(values)
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if isinstance(values, str | numbers.Number) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must have one value a row, not {brief(values)}")
    listed: list[Hashable] = plain_keys(frames.to_list(values), "label" if name == "y" else "group")
    if len(listed) != count:
        raise InputError(f"{name} has {len(listed)} values for {count} rows")
    if not all(issubclass(kind, Hashable) for kind in set(map(type, listed))):
        raise InputError(f"{name} must hold text, numbers or tuples")
    return listed


@contextlib.contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
