"""The way of each record: it is decoded, applied, and counted or rejected."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from streamdml.base.model.counts import Counts
from streamdml.errors import InputError

Record = TypeVar("Record")
Decoded = TypeVar("Decoded")
OnReject = Callable[[Any, str], None]


def ignore(*_: Any) -> None:
    """Do nothing, where nobody is to hear of a rejection or a gap."""


def process(
    records: Iterable[tuple[Any, Record]],
    decode: Callable[[Record], Decoded],
    apply: Callable[[Decoded, Any], int],
    counts: Counts,
    on_reject: OnReject,
) -> None:
    """Take each record, with its position, through `decode` and `apply`.

    `apply` returns how many events to count as applied. A record that either refuses goes to
    `on_reject` with the reason, and the loop goes on. An error of `records` itself ends it.
    """
    for position, record in records:
        try:
            applied = apply(decode(record), position)
        except InputError as error:
            counts.rejected += 1
            on_reject(position, str(error))
        else:
            counts.events += applied
