"""Publishing for the whole group, which falls to whoever holds the first partition."""

import logging
from collections.abc import Callable
from typing import Any

from streamdml.kafka.group.assignment import Assignment
from streamdml.kafka.group.records import Receipt
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.publisher import Publisher
from streamdml.metric import Metric

_log = logging.getLogger("streamdml")


class Announcer:
    def __init__(
        self, first: Any, state: StateTopic, transactions: Transactions, publisher: Publisher | None
    ) -> None:
        self._first, self._state, self._transactions = first, state, transactions
        self._publisher = publisher
        self._target = (None, None) if publisher is None else (publisher.topic, publisher.name)
        self._prepared_for: Assignment | None = None
        self._seen: Receipt | None = None
        self._has_warned = False

    def forget(self) -> None:
        """After a failure, the topic may or may not have the last revision."""
        self._prepared_for = None

    def announce(self, assignment: Assignment, metric: Callable[[], Metric]) -> None:
        state, publisher = self._state, self._publisher
        if self._first not in assignment.partitions or self._first not in state.entries:
            self._check_target()
            return
        receipt = Receipt(state.covered, state.receipt.revision, *self._target)
        if state.receipt.topic is not None and state.receipt[2:] != self._target:
            _log.warning(
                "the group has published %r to topic %s so far, and stops that now: this worker "
                "has another --publish or --name",
                *(state.receipt.name, state.receipt.topic),
            )
        if publisher is not None:
            if is_new := assignment is not self._prepared_for:
                publisher.prepare()
                self._prepared_for = assignment
            if publisher.check_topic() or is_new or receipt != state.receipt:
                receipt = receipt._replace(revision=publisher.stage(metric(), receipt.revision))
        if receipt != state.receipt and receipt.covered >= state.receipt.covered:
            self._commit(receipt, assignment)

    def _commit(self, receipt: Receipt, assignment: Assignment) -> None:
        """The metric goes last, so that not even an aborted record comes from a fenced worker."""
        state, transactions = self._state, self._transactions
        with transactions.one():
            state.write_receipt(transactions.deliver, receipt)
            mark = state.mark(state.entries[self._first])
            transactions.fence({self._first: mark}, assignment.generation)
            if self._publisher is not None:
                self._publisher.send(transactions.deliver)
        state.receipt = receipt

    def _check_target(self) -> None:
        receipt, before = self._state.receipt, self._seen
        self._seen = receipt
        if before not in (None, receipt) and receipt[2:] != self._target and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "the worker that publishes for the group has another --publish or --name than "
                "this one: give all workers the same"
            )
