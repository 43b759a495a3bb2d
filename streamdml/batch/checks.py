"""Checks on what users pass to a solver."""

import contextlib
import functools
import numbers
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from streamdml.base import limits
from streamdml.base.categories import Encoding
from streamdml.base.metric import Metric, features_of
from streamdml.base.sparse_rows import checked_matrix
from streamdml.base.validation import evidence as evidence_checks
from streamdml.base.validation import frames
from streamdml.base.validation.options import require_between, require_whole
from streamdml.base.validation.values import LARGEST_VALUE, Floats, is_missing, is_sparse
from streamdml.batch.categories import EncodedFrame
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows, numbered
from streamdml.errors import InputError, brief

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


class _NeedsDenseError(InputError, TypeError):
    """The refusal of a sparse matrix, for which scikit-learn raises `TypeError`."""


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


def table(estimator: Any, X: Any, *, reset: bool, beside: Sequence[Any] = ()) -> Floats:
    """Return `X` as checked floats. With `reset`, record its features on the estimator.

    A frame's columns of text are categories, which are also looked for in the frames `beside` it.
    """
    if is_sparse(X) and get_tags(estimator).input_tags.sparse:
        return _sparse_table(estimator, X, reset)  # type: ignore[no-any-return]
    if is_sparse(X) and getattr(estimator, "_takes_sparse", False):
        raise _NeedsDenseError("sparse input needs n_components, such as 64, or else .toarray()")
    if reset:
        _find_categories(estimator, [X, *beside])
    encoded: EncodedFrame | None = getattr(estimator, "_encoded_frame", None)
    if encoded is not None and not frames.is_frame(X):
        raise InputError("it was fitted on a frame with categories, and needs such a frame")
    if encoded is None and frames.is_frame(X) and not hasattr(X, "sparse"):
        frames.read_columns(
            X[:1], range(len(X.columns))
        )  # This names a column that is not numbers.
    with as_input_errors():
        options = {"dtype": np.float64, "order": "C", "ensure_all_finite": False}
        rows: Floats = validate_data(
            estimator, X, reset=reset, skip_check_array=encoded is not None, **options
        )
    rows = rows if encoded is None else encoded.rows(X)
    if not (fine := np.abs(rows) <= LARGEST_VALUE).all():
        row, column = np.argwhere(~fine)[0]
        name = (feature_names(estimator) or range(rows.shape[1]))[column]
        value = rows[row, column]
        raise InputError(
            f"row {row}: feature {brief(name)} is NaN. Fill missing values first, as "
            "scikit-learn's SimpleImputer does"
            if np.isnan(value)
            else f"row {row}: feature {brief(name)} is {value}, and the limit is {LARGEST_VALUE:g}"
        )
    return rows


def feature_names(estimator: Any) -> list[Any] | None:
    """Return the names of the columns that `table` returns, if they have any."""
    if (encoded := getattr(estimator, "_encoded_frame", None)) is not None:
        return list(encoded.features.names)
    return list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def _find_categories(estimator: Any, tables: Sequence[Any]) -> None:
    """Record the frames' categories on the estimator. Those of its given metric count too."""
    vars(estimator).pop("_encoded_frame", None)
    if all(map(frames.is_frame, tables)) and not hasattr(tables[0], "sparse"):
        given = [each for each in estimator.get_params(False).values() if isinstance(each, Metric)]
        known = Encoding(features_of(given[0]).names if given else ())
        if (encoded := EncodedFrame.of(tables, known)) is not None:
            estimator._encoded_frame = encoded


def _sparse_table(estimator: Any, X: Any, reset: bool) -> Any:
    if reset:
        vars(estimator).pop("_encoded_frame", None)
        limits.require_within(X.shape[-1], limits.MOST_FEATURES, "features")
    with as_input_errors():
        return checked_matrix(validate_data(estimator, X, reset=reset, accept_sparse="csr"))


def require_target(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None")


def labeled(estimator: Any, X: Any, y: Any, unlabeled: Hashable) -> tuple[Floats, Rows]:
    """Return the checked rows, and the class number of each, which is `NONE` if it is unlabeled."""
    require_target(estimator, y)
    points, known = table(estimator, X, reset=True), dict[Hashable, int]()
    labels = numbered(_column(y, points.shape[0], "y"), known)
    for label, number in known.items():
        if means_none(label, unlabeled):
            labels[labels == number] = NONE
        elif is_missing(label):
            raise _missing_label(int(np.argmax(labels == number)))
        elif isinstance(label, float) and not label.is_integer():
            raise InputError(
                f"y must hold classes, not continuous values such as {label}: for regression, "
                "use MLKR"
            )
    if (labels == NONE).all():
        raise InputError("every row is unlabeled")
    return points, labels


def targeted(estimator: Any, X: Any, y: Any) -> Evidence:
    """Return the checked rows, with a number for each."""
    require_target(estimator, y)
    points = table(estimator, X, reset=True)
    count = points.shape[0]
    targets = evidence_checks.each(
        _column(y, count, "y"), count, evidence_checks.checked_target, "y"
    )
    none = np.full(count, NONE, np.int32)
    return Evidence(points, labels=none, chunklets=none, targets=np.array(targets))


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
    parts = [
        table(estimator, part, reset=not n, beside=tables[1:]) for n, part in enumerate(tables)
    ]
    if len(set(sizes := [part.shape[0] for part in parts])) > 1:
        raise InputError(f"the tables must have equally many rows, not {sizes}")
    points: Any = (
        sparse.vstack(list(map(sparse.csr_array, parts)))
        if any(map(is_sparse, parts))
        else np.vstack(parts)
    )
    return points, as_rows(np.arange(sum(sizes)).reshape(len(parts), -1).T, len(parts))


def pairs(estimator: Any, A: Any, B: Any, similar: Any, distance: Any) -> Evidence:
    points, rows = tuples(estimator, A, B)
    pair_labels, are_distances = evidence_checks.pair_labels(similar, distance, len(rows))
    if are_distances:
        return Evidence(points, measured=rows, distances=pair_labels)
    return Evidence(points, similar=rows[pair_labels == 1], dissimilar=rows[pair_labels == 0])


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
