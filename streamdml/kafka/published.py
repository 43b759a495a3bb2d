"""A published record: the model's name as its key, a metric file as its value, and a revision."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from streamdml.kafka.delivery import Outgoing

_HEADER = "revision"


class Revision(NamedTuple):
    """A published metric's number, and the bytes of its file."""

    number: int
    data: bytes

    def as_record(self, name: str) -> Outgoing:
        return Outgoing(self.data, name.encode(), [(_HEADER, str(self.number).encode())])


def is_revision(record: Any) -> bool:
    return _HEADER in dict(record.headers)


def revisions_in(records: Iterable[Any], name: str) -> list[Revision]:
    """Return the revisions of the model called `name`, highest first."""
    key, found = name.encode(), []
    for record in records:
        number = dict(record.headers).get(_HEADER) or b""
        if record.key == key and record.value and number.isdigit() and len(number) < 19:
            found.append(Revision(int(number), record.value))
    return sorted(found, key=lambda revision: -revision.number)
