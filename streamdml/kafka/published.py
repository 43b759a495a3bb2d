"""A published record: the model's name as its key, a metric file as its value, and a revision."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from streamdml.kafka.delivery import Outgoing

_HEADER, _ORIGIN, _GROUP = "revision", "origin", "group"


class Revision(NamedTuple):
    """A published metric's number, its file's bytes, and its state topic and group, if known."""

    number: int
    data: bytes
    origin: str | None = None
    group: str | None = None

    def as_record(self, name: str, origin: str | None = None) -> Outgoing:
        headers = {_HEADER: str(self.number), _ORIGIN: origin, _GROUP: self.group}
        return Outgoing(
            self.data, name.encode(), [(n, v.encode()) for n, v in headers.items() if v]
        )


def is_revision(record: Any) -> bool:
    return _HEADER in dict(record.headers)


def revisions_in(records: Iterable[Any], name: str) -> list[Revision]:
    """Return the revisions of the model called `name`, highest first."""
    key, found = name.encode(), []
    for record in records:
        headers = dict(record.headers)
        number, *names = (headers.get(each) or b"" for each in (_HEADER, _ORIGIN, _GROUP))
        if record.key == key and record.value and number.isdigit() and len(number) < 19:
            origin, group = (each.decode(errors="replace") or None for each in names)
            found.append(_migrated(Revision(int(number), record.value, origin, group)))
    return sorted(found, key=lambda revision: -revision.number)


def _migrated(revision: Revision) -> Revision:
    """The first records named their group only in their origin."""
    origin = revision.origin
    return revision._replace(group=revision.group or (origin and origin.split(" ", 2)[-1]))
