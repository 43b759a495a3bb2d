"""What a user has said about how to read a file."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """Each field is a flag of the command line. Whatever is unset is found from the file."""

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

    @property
    def named(self) -> list[str]:
        """The columns that are mentioned. They vouch for a header."""
        return [*filter(None, [self.label]), *self.feature, *self.drop, *self.category]
