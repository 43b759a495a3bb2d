"""Which column is the label, and which are features."""

import logging
import math
import statistics
from typing import NamedTuple

from streamdml.base.features import Features
from streamdml.base.validation.labels import CURE, MANY_FRACTIONS
from streamdml.errors import InputError, brief
from streamdml.tables.cells import is_blank, is_word
from streamdml.tables.columns import listed
from streamdml.tables.header import USUAL_LABELS
from streamdml.tables.kinds import Kind, hardly_repeat, kind_of
from streamdml.tables.reading import Reading
from streamdml.tables.table import Table

_log = logging.getLogger("streamdml")

_FEW_CLASSES, _FEW_CODES = 20, 10
_MOST_FIRST_CATEGORIES = 200  # Later rows will have some more.
_OPTIONAL = {Kind.TIMES, Kind.TEXT, Kind.MANY_CATEGORIES}
_KINDS = {"number": Kind.NUMBERS, "category": Kind.CATEGORIES, "time": Kind.TIMES}
_KINDS |= dict.fromkeys(("text", "tags"), Kind.TEXT)


class Roles(NamedTuple):
    """The label column, and the feature columns of each kind."""

    label: str | None
    numbers: list[str]
    categories: list[str]
    times: list[str]
    texts: list[str]


def assign_roles(
    table: Table, reading: Reading, known: Features, *, needs_label: bool, any_numbers: bool = False
) -> Roles:
    """Choose the label and feature columns. A column in the model's `known` keeps its role.

    With `any_numbers`, the label may be a column of numbers that could not be classes.
    """
    chosen, forced = table.find_all(reading.feature), table.find_all(reading.category)
    dropped, wanted = set(table.find_all(reading.drop)), {*chosen, *forced}
    if reading.label is not None:
        label: str | None = table.find(reading.label)
    else:
        free = [name for name in table.columns if name not in dropped and name not in wanted]
        label = _guessed_label(table, free, needs_label, any_numbers)
    for name in wanted & {label, *dropped}:
        raise InputError(f"{brief(name)} is named as a feature, and also by --label or --drop")

    kinds: dict[Kind, list[str]] = {kind: [] for kind in Kind}
    numeric, given = set(known.names), dict.fromkeys(reading.texts or (), Kind.TEXT)
    given |= {table.find(name): _KINDS[kind] for name, kind in reading.kinds.items()}
    for name in table.columns:
        if name == label or name in dropped or (chosen and name not in wanted):
            continue
        if name in given:
            kind = given[name]
        elif name in forced or name in known.encoding.columns:
            kind = Kind.CATEGORIES
        elif name in known.encoding.times:
            kind = Kind.TIMES
        else:
            kind = Kind.NUMBERS if name in numeric else kind_of(table, name, is_wanted=bool(chosen))
            if kind in _OPTIONAL and known.width and not chosen:
                continue  # The model has done without it.
            if kind is Kind.MANY_CATEGORIES:
                kind = _way_to_read_many(table, name, reading)
        kinds[kind].append(name)
    texts = [] if reading.texts is None else kinds.pop(Kind.TEXT)
    if texts:
        _log.warning("read as text, by its words: %s", listed(texts))
    numbers, categories = kinds.pop(Kind.NUMBERS), kinds.pop(Kind.CATEGORIES)
    if times := kinds.pop(Kind.TIMES):
        _log.warning("read as times: %s", listed(times))
    _announce(table, numbers, categories, kinds)
    if table.is_numbered and not chosen and "1" in numbers and hardly_repeat(_codes(table, "1")):
        _log.warning(
            "column 1 is a feature, but its whole numbers hardly repeat: if they are identifiers, "
            "give --drop 1"
        )
    if not (numbers or categories or times or texts):
        advice = "; see --separator" if len(table.columns) == 1 else ""
        raise InputError(
            f"{table.name} has no feature column beside the label {brief(label)}{advice}"
        )
    return Roles(label, numbers, categories, times, texts)


def _way_to_read_many(table: Table, name: str, reading: Reading) -> Kind:
    """A feature for each category is best while they are few enough, and after that a word."""
    cells = table.cells_at(table.columns[name])
    if len(set(map(str, cells))) <= min(_MOST_FIRST_CATEGORIES, len(cells) / 2):
        return Kind.CATEGORIES
    return Kind.MANY_CATEGORIES if reading.texts is None else Kind.TEXT


def _announce(
    table: Table, numbers: list[str], categories: list[str], left_out: dict[Kind, list[str]]
) -> None:
    if categories:
        _log.warning("read as categories, with a feature for each: %s", listed(categories))
    for kind, names in left_out.items():
        if names:
            _log.warning("left out as %s: %s; see --feature and --category", kind, listed(names))
    empty = [
        name for name in numbers if all(is_blank(r[table.columns[name]]) for r in table.sample)
    ]
    if empty and table.sample:
        _log.warning("empty in the first rows, and taken for numbers: %s", listed(empty))


def _guessed_label(
    table: Table, names: list[str], is_needed: bool, any_numbers: bool
) -> str | None:
    if table.label in names:
        return table.label
    label = next((name for name in names if name.lower() in USUAL_LABELS), None)
    if label is None and not is_needed:
        _log.warning("no column is taken for a label; --label sets one aside")
        return None
    if label is None:
        if not names:
            raise InputError(f"{table.name} has no column left to be the label: give --label")
        label = names[-1]
        if table.is_numbered and not any_numbers and _leads_with_class(table, names):
            if _ends_with_class(table, names):
                raise InputError(
                    f"{table.name} has no header, and both its first and its last column could be "
                    f"the label: give --label {names[0]} or --label {names[-1]}"
                )
            label = names[0]
        if len(names) > 1 and not (any_numbers or _may_hold_classes(table, label)):
            raise InputError(
                f"the last column of {table.name}, {brief(label)}, has too many different values "
                "to be taken for classes: name the label column with --label"
                + f". If it is a number to predict, {CURE}"
                * holds_numbers(table, label)
            )
    _log.warning("the label is column %s; --label picks another", brief(label))
    return label


def holds_numbers(table: Table, name: str) -> bool:
    return 2 * len(_numbers(table, name)) > len(table.sample)


def holds_fractions(table: Table, name: str) -> bool:
    """Tell whether a column has so many fractions that it is a regression's target."""
    fractions = {number for number in _numbers(table, name) if not number.is_integer()}
    return len(fractions) >= MANY_FRACTIONS and holds_numbers(table, name)


def is_measured(table: Table, name: str) -> bool:
    """Tell whether a column has fractions that repeat too seldom to be the names of classes."""
    numbers = _numbers(table, name)
    return holds_fractions(table, name) and 10 * len(set(numbers)) > len(numbers)


def _leads_with_class(table: Table, names: list[str]) -> bool:
    """Tell whether the first column holds the class, as it does in some benchmark files."""
    first, last = (table.cells_at(table.columns[name]) for name in (names[0], names[-1]))
    return all(map(is_word, first)) and not (
        any(map(is_word, last)) or 2 * len(set(first)) > len(first)
    )


def _ends_with_class(table: Table, names: list[str]) -> bool:
    """Tell whether the last column has a few whole numbers, unlike the columns before it."""
    codes = _codes(table, names[-1])
    between = [table.cells_at(table.columns[name]) for name in names[1:-1]]
    if not (between and 1 < len(set(codes)) <= min(_FEW_CODES, len(codes) / 2)):
        return False
    usual_count = statistics.median(len(set(map(str, cells))) for cells in between)
    return usual_count > 2 * len(set(codes)) or any(all(map(is_word, cells)) for cells in between)


def _codes(table: Table, name: str) -> list[float]:
    """Return a column's numbers if all are whole, and else none."""
    numbers = _numbers(table, name)
    return numbers if all(map(float.is_integer, numbers)) else []


def _numbers(table: Table, name: str) -> list[float]:
    values = map(table.notation.value, table.cells_at(table.columns[name]))
    return [value for value in values if isinstance(value, float) and not math.isnan(value)]


def _may_hold_classes(table: Table, name: str) -> bool:
    """Tell whether a column could hold classes.

    Classes repeat. Many classes that are numbers have few gaps between them, unlike measurements.
    """
    cells = table.cells_at(table.columns[name])
    distinct = set(map(str, cells))
    if len(distinct) <= _FEW_CLASSES:
        return True
    numbers = [table.notation.value(cell) for cell in distinct]
    codes = [number for number in numbers if isinstance(number, float) and math.isfinite(number)]
    return 2 * len(distinct) <= len(cells) and (
        2 * len(codes) < len(distinct)
        or (all(map(float.is_integer, codes)) and max(codes) - min(codes) < 4 * len(codes))
    )
