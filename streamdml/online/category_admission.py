"""Which new categories join a learner. A column of ids must not give it a feature for each row."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from streamdml.base import discovery, limits
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.storage import typed

_MOST_WAITING = 1024  # in a column
_SUSPECT_WAITING = 128  # A column of 256 equally common categories gets to about 80.
_MOST_SUSPECTS = 1024


class CategoryAdmission(NamedTuple):
    """The categories that have come once, by column, and the columns that it has warned of.

    A column's first categories join at once, and the later ones when they recur, up to the limit.
    """

    waiting: dict[str, dict[str, int]]  # oldest first, each with its witness, or 0 if unknown
    suspects: set[str]

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        waiting = typed(saved, dict[str, list[tuple[str, int]]])
        return cls({column: dict(texts) for column, texts in waiting.items()}, set())

    def to_json(self) -> dict[str, list[tuple[str, int]]]:
        return {column: list(texts.items()) for column, texts in self.waiting.items()}

    def __copy__(self) -> Self:
        return self.from_json(self.to_json())

    def joining(self, encoding: Encoding, found: Sequence[Indicator]) -> list[Indicator]:
        """Return those of an event's new categories that get a feature. This changes nothing."""
        counts, joining = (
            {name.column: len(encoding.columns.get(name.column, ())) for name in found},
            [],
        )
        for name in dict.fromkeys(filter(discovery.is_usable, found)):
            has_recurred = name.category in self.waiting.get(name.column, ())
            if counts[name.column] < (
                limits.MOST_CATEGORIES if has_recurred else discovery.FIRST_CATEGORIES
            ):
                counts[name.column] += 1
                joining.append(name)
        return joining

    def first_witnesses(
        self, encoding: Encoding, found: Sequence[Indicator]
    ) -> dict[Hashable, int]:
        """Return the witness of each category that has waited, and is now in `encoding`."""
        joined = [name for name in found if name.category in encoding.columns.get(name.column, ())]
        return {name: self.waiting.get(name.column, {}).get(name.category, 0) for name in joined}

    def forget(self, digests: Collection[int]) -> None:
        """Drop the categories that these rows may have brought."""
        for column, texts in list(self.waiting.items()):
            self.waiting[column] = {
                text: id for text, id in texts.items() if id and id not in digests
            }
            if not self.waiting[column]:
                del self.waiting[column]

    def record(self, encoding: Encoding, found: Sequence[Indicator], witness: int = 0) -> list[str]:
        """Count an event's new categories, given the encoding after it. Return new suspects."""
        suspects = []
        for column in self.waiting.keys() - encoding.columns.keys():
            del self.waiting[column]
        for name in found:
            known = encoding.columns.get(name.column, {})
            if name.category in known:
                self.waiting.get(name.column, {}).pop(name.category, None)
                continue
            is_suspect = not discovery.is_usable(name) or len(known) >= limits.MOST_CATEGORIES
            if not is_suspect:
                waiting = self.waiting.setdefault(name.column, {})
                waiting[name.category] = witness
                if len(waiting) > _MOST_WAITING:
                    del waiting[next(iter(waiting))]
                is_suspect = len(waiting) >= _SUSPECT_WAITING
            if (
                is_suspect
                and name.column not in self.suspects
                and len(self.suspects) < _MOST_SUSPECTS
            ):
                self.suspects.add(name.column)
                suspects.append(name.column)
        return suspects
