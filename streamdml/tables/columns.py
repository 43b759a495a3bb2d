"""A file's columns, as flags and metrics name them."""

import difflib
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from streamdml.errors import InputError, brief

_NO_NAME = re.compile(r"|Unnamed: [\d.]+|__index_level_\d+__")


class Columns:
    """The position of each named column of the file called `name`."""

    def __init__(self, name: str, names: Sequence[str], *, is_numbered: bool = False) -> None:
        self.name, self.is_numbered = name, is_numbered
        self._elements: dict[str, list[str]] = {}  # of each vector that is spread out
        self._set_names(names)

    def lookup(self, name: str) -> str | None:
        """Return the column called `name`, in another letter case if need be."""
        return name if name in self.columns else self._alike.get(tidy(name).casefold())

    def find(self, name: str) -> str:
        found = self.lookup(name)
        if found is not None:
            return found
        lacks = f"{self.name} has no column {brief(name)}"
        if self.is_numbered and not self._elements:
            raise InputError(
                f"{lacks}: it has no header, so its columns are 1 to {len(self._names)}"
            )
        if near := self.near(name):
            raise InputError(f"{lacks}; did you mean {' or '.join(map(brief, near))}?")
        raise InputError(f"{lacks}; it has {listed(self.columns)}")

    def find_all(self, names: Sequence[str]) -> list[str]:
        """Return the columns called `names`, each of which may be a comma-separated list.

        A vector's name stands for all of its elements.
        """
        parts = ([n] if self.lookup(n) or self._elements_of(n) else n.split(",") for n in names)
        return [
            column
            for part in itertools.chain(*parts)
            for column in self._elements_of(part) or [self.find(part)]
        ]

    def near(self, name: str) -> list[str]:
        folded = {column.casefold()[:200]: column for column in self.columns}
        return [folded[each] for each in difflib.get_close_matches(name.casefold(), folded)]

    def _elements_of(self, name: str) -> list[str]:
        return [] if name in self.columns else self._elements.get(tidy(name).casefold(), [])

    def _set_names(self, names: Sequence[str]) -> None:
        columns = {name: place for place, name in enumerate(names) if not _NO_NAME.fullmatch(name)}
        if not columns:
            raise InputError(f"{self.name} has no named column: give the header's columns names")
        for column, count in Counter(names).items():
            if count > 1 and column in columns:
                raise InputError(
                    f"{self.name} has {count} columns called {brief(column)}: rename one, or if "
                    "that line is not the header, give --header LINE (0 for none)"
                )
        self._names, self.columns = names, columns
        self._alike: dict[str, str | None] = {}
        for column in columns:
            self._alike[column.casefold()] = None if column.casefold() in self._alike else column


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.rstrip("\0").strip())


def listed(names: Collection[Any], most: int = 20) -> str:
    shown = ", ".join(map(brief, itertools.islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
