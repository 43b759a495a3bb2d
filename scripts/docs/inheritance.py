"""A Griffe extension that makes a class's page whole, as its bases are private and have none."""

from typing import Any

import griffe

# As in: As for every `Solver`.
_POINTER = "As for every "
_TABLES = (griffe.DocstringSectionParameters, griffe.DocstringSectionAttributes)


class InheritedEntries(griffe.Extension):
    """Give each class the entries for options and attributes that its bases' docstrings have."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring is None:
            return
        parameters, attributes = (_entries(cls, table) for table in _TABLES)
        options = [
            griffe.DocstringParameter(
                option.name,
                description=parameters[option.name].description,
                annotation=option.annotation,
                value=option.default,
            )
            for option in cls.parameters
            if option.name in parameters
        ]
        fitted = [
            griffe.DocstringAttribute(name, description=entry.description)
            for name, entry in attributes.items()
        ]
        sections = cls.docstring.parsed
        rest = [section for section in sections if not isinstance(section, _TABLES)]
        tables = [kind(rows) for kind, rows in zip(_TABLES, (options, fitted), strict=True) if rows]
        sections[:] = [*rest[:1], *tables, *rest[1:]]


def _entries(cls: griffe.Class, table: type) -> dict[str, Any]:
    """A class's own entry comes before its bases'."""
    entries = {}
    for owner in (cls, *cls.mro()):
        sections = owner.docstring.parsed if owner.docstring else []
        for entry in (e for each in sections if isinstance(each, table) for e in each.value):
            if not entry.description.startswith(_POINTER):
                for name in entry.name.split(", "):
                    entries.setdefault(name, entry)
    return entries
