"""Publishing for the whole group, by the worker that is assigned the first partition."""

import logging
from collections.abc import Callable
from typing import Any

from streamdml.kafka.group.assignment import Assignment
from streamdml.kafka.group.records import PublishMarker
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.publisher import Publisher
from streamdml.metric import Metric

_log = logging.getLogger("streamdml")


class GroupPublisher:
    """The publisher of a group's metric, each in one transaction with its publish marker."""

    def __init__(
        self, first: Any, state: StateTopic, transactions: Transactions, publisher: Publisher | None
    ) -> None:
        self._first, self._state, self._transactions = first, state, transactions
        self._publisher = publisher
        self._target = (None, None) if publisher is None else (publisher.topic, publisher.name)
        self._prepared_for: Assignment | None = None
        self._seen: PublishMarker | None = None
        self._has_warned = False

    def forget(self) -> None:
        """Read the topic again next time: after a failure, it may lack the last revision."""
        self._prepared_for = None

    def publish(self, assignment: Assignment, metric: Callable[[], Metric]) -> None:
        state, publisher = self._state, self._publisher
        if self._first not in assignment.partitions or self._first not in state.entries:
            self._check_target()
            return
        marker = PublishMarker(state.covered, state.marker.revision, *self._target)
        if state.marker.topic is not None and state.marker[2:] != self._target:
            _log.warning(
                "the group has published %r to topic %s so far, and stops that now: this worker "
                "has another --publish or --name",
                *(state.marker.name, state.marker.topic),
            )
        if publisher is not None:
            if is_new := assignment is not self._prepared_for:
                publisher.prepare()
                self._prepared_for = assignment
            if publisher.check_topic() or is_new or marker != state.marker:
                marker = marker._replace(revision=publisher.stage(metric(), marker.revision))
        if marker != state.marker and marker.covered >= state.marker.covered:
            self._commit(marker, assignment)

    def _commit(self, marker: PublishMarker, assignment: Assignment) -> None:
        """Write the publish marker, the offset that fences, and the metric in one transaction.

        The metric goes last, so that not even an aborted record comes from a fenced worker.
        """
        state, transactions = self._state, self._transactions
        with transactions.one():
            state.write_marker(transactions.deliver, marker)
            mark = state.mark(state.entries[self._first])
            transactions.fence({self._first: mark}, assignment.generation)
            if self._publisher is not None:
                self._publisher.send(transactions.deliver)
        state.marker = marker

    def _check_target(self) -> None:
        marker, before = self._state.marker, self._seen
        self._seen = marker
        if before not in (None, marker) and marker[2:] != self._target and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "the worker that publishes for the group has another --publish or --name than "
                "this one: give all workers the same"
            )
