"""Reading a learner's evidence: its rows, and the features that it adds or lets go."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdml.errors import InputError, in_row
from streamdml.features import Features, Point, is_mapping, is_sequence
from streamdml.online.admission import Admission, Names
from streamdml.online.core import Core
from streamdml.validation import frames, size
from streamdml.validation.values import Floats, to_number


class Plan(NamedTuple):
    """The features that some evidence would leave, and the names that it has."""

    features: Features
    names: Names


def plan(core: Core, tables: Sequence[Any], events: int) -> Plan:
    """Plan for `events` that each have the names in `tables`. This changes nothing."""
    return _plan(core, core.features, core.admission, core.events, tables, events)


def read_event(core: Core, points: Sequence[Point]) -> tuple[Floats, Plan | None]:
    """Return one event's rows, with a plan unless each point has just the known features."""
    return _read_event(core, core.features, core.admission, core.events, points)


def is_uniform(features: Features, tables: Sequence[Any]) -> bool:
    """Tell whether a batch can be planned at once, as its events all have the same names."""
    if not (all(map(is_sequence, tables)) and features.named):
        return True
    known = features.positions.keys()
    return all(not is_mapping(p) or known == set(p.keys()) for table in tables for p in table)


def check_in_turn(core: Core, tables: Sequence[Any], weights: Sequence[float]) -> None:
    """Raise what learning from each row of `tables` in turn would raise. This changes nothing."""
    features, admission, now = core.features, copy.copy(core.admission), core.events
    for place, (weight, *points) in enumerate(zip(weights, *tables, strict=True)):
        try:
            _, planned = _read_event(core, features, admission, now, points)
        except InputError as error:
            raise in_row(error, place, len(weights)) from None
        if weight and planned is not None:
            admission.record(features, planned.features, planned.names, now, 1)
            features = planned.features
        now += bool(weight)


def _read_event(
    core: Core, features: Features, admission: Admission, now: int, points: Sequence[Point]
) -> tuple[Floats, Plan | None]:
    rows = [features.complete_row(point) for point in points]
    if not any(row is None for row in rows):
        return np.array(rows), None
    planned = _plan(core, features, admission, now, [points], 1)
    return np.array([planned.features.row(point) for point in points]), planned


def _plan(
    core: Core,
    features: Features,
    admission: Admission,
    now: int,
    tables: Sequence[Any],
    events: int,
) -> Plan:
    if features.width and features.named:
        groups = [group for table in tables for group in _names_in(features, table)]
        planned = admission.plan(features, groups, now, events)
        names = {name: None for group in groups for name in group}
        if waiting := names.keys() - planned.positions.keys():
            _check_values(tables, waiting)
    else:
        planned = features
        for table in tables:
            planned = planned.including(table)
        names = dict.fromkeys(planned.names)
    if planned is not features:
        size.require_size(core.rank_for(planned.width), planned.width)
    return Plan(planned, names)


def _names_in(features: Features, table: Any) -> list[Sequence[Hashable]]:
    """Return the names in each point, or in a whole frame. A raw column names its categories."""
    groups: list[Sequence[Hashable]] = [features.names]
    if frames.is_frame(table):
        groups = [frames.column_names(table)]
    elif is_sequence(table):
        groups = [list(point.keys()) if is_mapping(point) else features.names for point in table]
    if not (raw := features.encoding.columns):
        return groups
    return [
        [each for name in group for each in (raw[name].values() if name in raw else [name])]
        for group in groups
    ]


def _check_values(tables: Sequence[Any], names: set[Hashable]) -> None:
    """Refuse a bad value of a feature that has yet to join."""
    for point in (p for table in tables if is_sequence(table) for p in table if is_mapping(p)):
        for name, value in point.items():
            if name in names:
                to_number(value, name)
