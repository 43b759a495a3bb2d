"""Planning which features some evidence adds or lets go. Nothing here changes a learner."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from streamdml.base import discovery, limits
from streamdml.base.categories import Indicator
from streamdml.base.features import Features, is_mapping, is_sequence
from streamdml.base.validation import frames, size
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.validation.values import read_number, to_number
from streamdml.base.words import WordColumns
from streamdml.online.schema.admission import Admission
from streamdml.online.schema.base import Plan
from streamdml.online.schema.category_admission import CategoryAdmission


class Known(NamedTuple):
    """What a learner knows of features before an event."""

    features: Features
    admission: Admission
    categories: CategoryAdmission
    blank: Collection[
        Hashable
    ]  # the features that have had no value but digits, and may yet be text
    now: int
    has_forgotten: bool
    rank_for: Callable[[int], int]
    kinds: Mapping[Hashable, str]
    takes_words: bool
    sparse: Collection[Hashable]  # the features that have just shown to be 0 where they are absent


def plan(known: Known, tables: Sequence[Any], events: int) -> Plan:
    """Plan for `events` that each have the names in `tables`."""
    features = planned = known.features
    found = [each for table in tables for each in _found_in(known, table)]
    if (columns := {name: None for each in found for name in each.words}) or (
        known.sparse and all(map(is_sequence, tables))
    ):
        return _plan_words(known, tables, events, WordColumns(tuple(columns), bool(known.sparse)))
    texts = {name for each in found for name in each.texts}
    points = [p for table in tables if is_sequence(table) for p in table if is_mapping(p)]
    # Of an event's points, one may have text where another has nothing.
    groups = [[name for name in each.names if name not in texts] for each in found]
    categories = [name for each in found for name in each.categories]
    declared, passed_over, surplus = _declared(known, points)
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
        size.require_size(known.rank_for(planned.width), planned.width)
    digits = [name for each in found for name in each.digits]
    return Plan(None if planned is features else planned, names, categories + surplus, digits)


def _plan_words(known: Known, tables: Sequence[Any], events: int, words: WordColumns) -> Plan:
    """Plan as if the new columns of words had never been features."""
    raw = known.features.encoding.columns
    gone = {
        *words.texts,
        *known.sparse,
        *(n for text in words.texts for n in raw.get(text, {}).values()),
    }
    known = known._replace(features=known.features.without(gone), sparse=())
    others = [[words.split(point, known.features)[0] for point in table] for table in tables]
    rest = plan(known, others, events)
    return rest._replace(features=rest.features or known.features, words=words)


def _declared(
    known: Known, points: Sequence[Any]
) -> tuple[list[Indicator], set[Indicator], list[Indicator]]:
    """Sort the new categories of encoded points: joining, passed over, and given but too many.

    Only a new learner takes those that no point has, as they may be a forgotten row's.
    """
    features, takes_all = known.features, not (known.now or known.has_forgotten)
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


def _found_in(known: Known, table: Any) -> list[discovery.Found]:
    """Return what each point has, or a whole frame of numbers or array."""
    features = known.features
    everything = discovery.Found(list(features.names), [], [], [], [])
    is_crowded = (
        partial(known.categories.is_crowded, features.encoding) if known.takes_words else None
    )
    if not features.named:
        return []
    if frames.is_frame(table):
        return [discovery.Found(frames.column_names(table), [], [], [], [])]
    if not is_sequence(table):
        return [everything]
    return [
        discovery.find(
            point, features.positions, features.encoding, known.blank, known.kinds, is_crowded
        )
        if is_mapping(point)
        else everything
        for point in table
    ]


def _check_values(points: Sequence[Any], names: set[Hashable]) -> None:
    """Refuse a bad value of a feature that has yet to join."""
    for point in points if names else ():
        for name, value in point.items():
            if name in names:
                read_number(value, name)
