"""Reading a learner's evidence: its rows, and the features that it adds or lets go."""

import copy
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamdml.base import discovery, limits
from streamdml.base.categories import Indicator
from streamdml.base.features import Features, Point, has_categories, is_mapping, is_sequence
from streamdml.base.validation import frames, size
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import Floats, to_number
from streamdml.errors import InputError, in_row
from streamdml.online.admission import Admission, Names
from streamdml.online.category_admission import CategoryAdmission
from streamdml.online.core import Core


class Plan(NamedTuple):
    """The features that some evidence would leave, its names, and its new categories."""

    features: Features
    names: Names
    categories: Sequence[Indicator] = ()


class _Known(NamedTuple):
    """What a learner knows of features before an event."""

    features: Features
    admission: Admission
    categories: CategoryAdmission
    blank: Collection[Hashable]
    now: int

    @classmethod
    def of(cls, core: Core) -> Self:
        admissions = core.admission, core.category_admission
        return cls(core.features, *admissions, core.blank_features(), core.events)


def as_points(features: Features, table: Any) -> Any:
    """Return a frame that has categories as a list of dicts, and any other table as it is."""
    if not (frames.is_frame(table) and features.named):
        return table
    texts = discovery.text_columns(table)
    has_raw = not features.encoding.columns.keys().isdisjoint(frames.column_names(table))
    return discovery.points_of(table, texts) if texts or has_raw else table


def plan(core: Core, tables: Sequence[Any], events: int) -> Plan:
    """Plan for `events` that each have the names in `tables`. This changes nothing."""
    return _plan(core, _Known.of(core), tables, events)


def read_event(core: Core, points: Sequence[Point]) -> tuple[Floats, Plan | None]:
    """Return one event's rows, with a plan unless each point has just the known features."""
    rows = _complete_rows(core.features, points)
    return _read_event(core, _Known.of(core), points) if rows is None else (rows, None)


def is_uniform(features: Features, tables: Sequence[Any]) -> bool:
    """Tell whether a batch can be planned at once, as its events all have the same names."""
    if not features.named:
        return True
    if any(is_sequence(table) and has_categories(features, table) for table in tables):
        return False
    if not all(map(is_sequence, tables)):
        return True
    known = features.positions.keys()
    return all(not is_mapping(p) or known == set(p.keys()) for table in tables for p in table)


def check_in_turn(core: Core, tables: Sequence[Any], weights: Sequence[float]) -> None:
    """Raise what learning from each row of `tables` in turn would raise. This changes nothing."""
    features, admission, categories, blank, now = _Known.of(core)
    admission, categories = copy.copy(admission), copy.copy(categories)
    for place, (weight, *points) in enumerate(zip(weights, *tables, strict=True)):
        rows, planned = _complete_rows(features, points), None
        try:
            if rows is None:
                known = _Known(features, admission, categories, blank, now)
                rows, planned = _read_event(core, known, points)
        except InputError as error:
            raise in_row(error, place, len(weights)) from None
        if weight and planned is None:
            blank = ()
        elif weight and planned is not None:
            admission.record(features, planned.features, planned.names, now, 1)
            categories.record(planned.features.encoding, planned.categories)
            columns = planned.features.columns
            empty = (columns[j] for j in np.flatnonzero(np.isnan(rows).all(axis=0)))
            blank = {name for name in empty if name in blank or name not in features.positions}
            features = planned.features
        now += bool(weight)


def without_first_texts(core: Core, table: Any) -> Any:
    """Return a query's points without any text in features that have had no value yet."""
    if not ((blank := core.blank_features()) and (frames.is_frame(table) or is_sequence(table))):
        return table
    return [
        {n: None if n in blank and isinstance(v, str) else v for n, v in point.items()}
        if is_mapping(point)
        else point
        for point in (table if is_sequence(table) else frames.to_dicts(table))
    ]


def _complete_rows(features: Features, points: Sequence[Point]) -> Floats | None:
    rows = [features.complete_row(point) for point in points]
    return None if any(row is None for row in rows) else np.array(rows)


def _read_event(core: Core, known: _Known, points: Sequence[Point]) -> tuple[Floats, Plan]:
    planned = _plan(core, known, [points], 1)
    return np.array([planned.features.row(point) for point in points]), planned


def _plan(core: Core, known: _Known, tables: Sequence[Any], events: int) -> Plan:
    features = planned = known.features
    found = [each for table in tables for each in _found_in(known, table)]
    texts = {name for each in found for name in each.texts}
    points = [p for table in tables if is_sequence(table) for p in table if is_mapping(p)]
    # Of an event's points, one may have text where another has nothing.
    groups = [[name for name in each.names if name not in texts] for each in found]
    categories = [name for each in found for name in each.categories]
    declared, passed_over, surplus = _declared(core, known, points)
    if changing := texts & features.positions.keys():
        planned = planned.without(changing)
    if features.width and features.named:
        names = {name: None for group in groups for name in group}
        if new := {*names, *categories}.difference(planned.positions):  # Those that wait count too.
            limits.require_within(planned.width + len(new), limits.MOST_FEATURES, "features")
            require_small_keys(new, "feature name")
        if declared or passed_over:
            planned = planned.with_names([declared])
            names = {name: None for name in names if name not in passed_over}
            groups = [[name for name in group if name in names] for group in groups]
        planned = known.admission.plan(planned, groups, known.now, events)
        _check_values(points, names.keys() - planned.positions.keys())
    else:
        if texts:
            planned = planned.with_names(groups)
        for table in () if texts else tables:
            planned = planned.including_numbers(table)
        planned = planned.without(passed_over) if passed_over else planned
        names = dict.fromkeys(planned.names)
    if joining := known.categories.joining(planned.encoding, categories):
        planned, names = planned.with_names([joining]), names | dict.fromkeys(joining)
    if planned is not features:
        size.require_size(core.rank_for(planned.width), planned.width)
    return Plan(planned, names, categories + surplus)


def _declared(
    core: Core, known: _Known, points: Sequence[Any]
) -> tuple[list[Indicator], set[Indicator], list[Indicator]]:
    """Sort the new categories of encoded points: joining, passed over, and given but too many.

    Only a new learner takes those that no point has, as they may be a forgotten row's.
    """
    features, takes_all = known.features, not (known.now or core.forget_requests.stamps)
    is_wanted: dict[Indicator, bool] = {}
    for name, value in (pair for point in points for pair in point.items()):
        if type(name) is Indicator and name not in features.positions:
            is_wanted[name] = abs(to_number(value, name)) > 0 or is_wanted.get(name, takes_all)
    counts = Counter({column: len(each) for column, each in features.encoding.columns.items()})
    joining, surplus = list[Indicator](), list[Indicator]()
    for name in filter(is_wanted.get, is_wanted):
        counts[name.column] += 1
        (joining if counts[name.column] <= limits.MOST_CATEGORIES else surplus).append(name)
    return joining, is_wanted.keys() - joining, surplus


def _found_in(known: _Known, table: Any) -> list[discovery.Found]:
    """Return what each point has, or a whole frame of numbers or array."""
    features = known.features
    everything = discovery.Found(list(features.names), [], [])
    if not features.named:
        return []
    if frames.is_frame(table):
        return [discovery.Found(frames.column_names(table), [], [])]
    if not is_sequence(table):
        return [everything]
    return [
        discovery.find(point, features.positions, features.encoding, known.blank)
        if is_mapping(point)
        else everything
        for point in table
    ]


def _check_values(points: Sequence[Any], names: set[Hashable]) -> None:
    """Refuse a bad value of a feature that has yet to join."""
    for point in points if names else ():
        for name, value in point.items():
            if name in names:
                to_number(value, name)
