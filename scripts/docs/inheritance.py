"""A Griffe extension that makes a class's page whole, as its bases are private and have none."""

import itertools
from typing import Any

import griffe

# As in: As for every `Solver`.
_POINTER = "As for every "
_LISTS = (griffe.DocstringSectionParameters, griffe.DocstringSectionAttributes)


class InheritedEntries(griffe.Extension):
    """Give each class the entries for options and attributes that its bases' docstrings have."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        cls.labels.discard("dataclass")  # That is no promise.
        _complete(cls, [cls, *cls.mro()])

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        _complete(func, [func])


def _complete(thing: griffe.Class | griffe.Function, owners: list[Any]) -> None:
    if thing.docstring is None:
        return
    described, fitted = (_descriptions(owners, kind) for kind in _LISTS)
    options = []
    for names, text in _grouped(
        {n: text for n, text in described.items() if n in thing.parameters}
    ):
        option = griffe.DocstringParameter(", ".join(names), description=text)
        if len(names) == 1:
            alone = thing.parameters[names[0]]
            option.annotation, option.value = alone.annotation, alone.default
        options.append(option)
    attributes = [
        griffe.DocstringAttribute(", ".join(names), description=text)
        for names, text in _grouped(fitted)
    ]
    lists = [kind(rows) for kind, rows in zip(_LISTS, (options, attributes), strict=True) if rows]
    sections = thing.docstring.parsed
    rest = [section for section in sections if not isinstance(section, _LISTS)]
    sections[:] = [*rest[:1], *lists, *rest[1:]]


def _descriptions(owners: list[Any], kind: type) -> dict[str, str]:
    """The first owner that describes a name has its say."""
    found = {}
    for owner in owners:
        sections = owner.docstring.parsed if owner.docstring else []
        for entry in (e for each in sections if isinstance(each, kind) for e in each.value):
            if not entry.description.startswith(_POINTER):
                for name in entry.name.split(", "):
                    found.setdefault(name, entry.description)
    return found


def _grouped(descriptions: dict[str, str]) -> list[tuple[list[str], str]]:
    """Names that were described together stay together."""
    groups = itertools.groupby(descriptions, key=descriptions.get)
    return [(list(names), text) for text, names in groups]
