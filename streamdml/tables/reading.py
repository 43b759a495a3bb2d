"""The user's options for reading a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reading:
    """The options for reading a table, each a flag of the command line.

    Whatever is unset is inferred from the file.
    """

    label: str | None = None
    feature: Sequence[str] = ()
    drop: Sequence[str] = ()
    category: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    skip_ragged: bool = False
    # These two are the learner's.
    kinds: Mapping[str, str] = field(default_factory=dict)
    texts: Sequence[str] | None = None  # the columns whose words it reads, or None if it never does

    @property
    def named(self) -> list[str]:
        """The columns that the options name. A row that has one of them is taken for the header."""
        return [*filter(None, [self.label]), *self.feature, *self.drop, *self.category, *self.kinds]
