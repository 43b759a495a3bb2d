"""Checks on a learner's options, and the limits on its size."""

import numbers
from typing import Any

from streamdml.errors import InputError, brief

MOST_COMPONENTS = 2_048
MOST_FEATURES = 262_144


def require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {brief(value)}")


def require_between(name: str, value: Any, least: float, most: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {brief(value)}")


def require_size(rank: int, width: int) -> None:
    if width > MOST_FEATURES:
        raise InputError(
            f"{width:,} features are over the limit of {MOST_FEATURES:,}, even with n_components"
        )
    if rank > MOST_COMPONENTS:
        raise InputError(
            f"{width:,} features would need a {rank:,} x {width:,} matrix: set n_components to "
            f"{MOST_COMPONENTS:,} or less, such as 64, to learn a metric of low rank"
        )
