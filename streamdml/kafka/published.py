"""A published record: the model's name as its key, a metric file as its value, and a revision."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from streamdml.kafka.delivery import Outgoing

_HEADER, _ORIGIN = "revision", "origin"


class Revision(NamedTuple):
    """A published metric's number, the bytes of its file, and any group that it came from."""

    number: int
    data: bytes
    origin: str | None = None

    def as_record(self, name: str, origin: str | None = None) -> Outgoing:
        headers = {_HEADER: str(self.number), _ORIGIN: origin}
        return Outgoing(
            self.data, name.encode(), [(n, v.encode()) for n, v in headers.items() if v]
        )


def is_revision(record: Any) -> bool:
    return _HEADER in dict(record.headers)


def revisions_in(records: Iterable[Any], name: str) -> list[Revision]:
    """Return the revisions of the model called `name`, highest first."""
    key, found = name.encode(), []
    for record in records:
        number, origin = (dict(record.headers).get(each) or b"" for each in (_HEADER, _ORIGIN))
        if record.key == key and record.value and number.isdigit() and len(number) < 19:
            found.append(
                Revision(int(number), record.value, origin.decode(errors="replace") or None)
            )
    return sorted(found, key=lambda revision: -revision.number)
