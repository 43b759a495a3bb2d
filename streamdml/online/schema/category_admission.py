"""Which new categories join a learner. A column of ids must not give it a feature for each row."""

from collections.abc import Collection, Hashable, Sequence
from typing import Self

from streamdml.base import discovery, limits
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.storage import typed
from streamdml.base.storage.saved import Codec, Saved

_MOST_WAITING = 1024  # in a column
_SUSPECT_WAITING = 128  # A column of 256 equally common categories gets to about 80.
_MOST_SUSPECTS = 1024


class CategoryAdmission(Saved):
    """The categories that have come once, by column, and the columns that it has warned of.

    A column's first categories join at once, and the later ones when they recur, up to the limit.
    """

    saved = {
        "waiting": Codec(
            lambda waiting: {column: list(texts.items()) for column, texts in waiting.items()},
            lambda saved: {
                c: dict(t) for c, t in typed(saved, dict[str, list[tuple[str, int]]]).items()
            },
        )
    }

    def __init__(self) -> None:
        self.waiting: dict[str, dict[str, int]] = {}  # oldest first, each with its witness, or 0
        self.suspects: set[str] = set()

    def __copy__(self) -> Self:
        other = type(self)()
        other.waiting = {column: dict(texts) for column, texts in self.waiting.items()}
        return other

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

    def is_crowded(self, encoding: Encoding, name: Indicator) -> bool:
        """Tell whether a new category's column has more values than can get a feature each."""
        known, waiting = (
            len(each.get(name.column, ())) for each in (encoding.columns, self.waiting)
        )
        return known >= limits.MOST_CATEGORIES or waiting >= _SUSPECT_WAITING - 1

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
