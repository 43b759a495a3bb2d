"""Publishing for the whole group, by the worker that is assigned the first partition."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

from kafka import TopicPartition

from streamdml.base.metric import Metric
from streamdml.errors import InputError, StreamError
from streamdml.kafka.group.assignment import Assignment
from streamdml.kafka.group.outcome import Outcome
from streamdml.kafka.group.records import PublishMarker
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.topic_store import TopicStore
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.plan import Plan
from streamdml.kafka.publisher import Publisher
from streamdml.stream.history import Request, Requests, erase_features, keep_revision

_log = logging.getLogger("streamdml")


class GroupPublisher:
    """The publisher of a group's metric, each in one transaction with its publish marker."""

    def __init__(
        self, plan: Plan, state: StateTopic, transactions: Transactions, publisher: Publisher | None
    ) -> None:
        self._first, self._group, self._state = first_partition(plan), plan.group, state
        self._transactions, self._publisher = transactions, publisher
        self._target = (None, None) if publisher is None else (publisher.topic, publisher.name)
        self._prepared_for: Assignment | None = None
        self._seen: PublishMarker | None = None
        self._has_warned = False
        self._features: set[Hashable] | None = None  # those that kept revisions may have

    def forget(self) -> None:
        """Read the topic again next time: after a failure, it may lack the last revision."""
        self._prepared_for = None

    def is_up_to_date(self, requests: Requests) -> bool:
        marker = self._state.marker
        return (marker.covered, marker.requests) == (self._state.covered, requests.tokens)

    def require_own(self) -> None:
        """Refuse a new state for a group that has published from another.

        The group's offsets tell the same, but those expire after a week with no member.
        """
        origin = self._publisher and self._publisher.last_origin()
        topic, _, group = [*(origin or "").split(" ", 2), "", ""][:3]
        if group == self._group and topic != self._state.name:
            raise InputError(
                f"group {group} keeps its state in topic {topic}, not {self._state.name}: name "
                "that one, or start another group"
            )
        if group == self._group:
            raise StreamError(
                f"topic {topic} is empty, so what group {group} committed to it is gone: restore "
                "it, or start another group with --init from the last published metric"
            )

    def publish(
        self,
        assignment: Assignment,
        outcome: Outcome,
        requests: Requests,
        metric: Callable[[], Metric] | None,
        scores: dict[str, Any],
    ) -> None:
        """Publish what a user has asked for, or else the group's `metric`, if it has a good one."""
        state, publisher = self._state, self._publisher
        if self._first not in assignment.partitions or self._first not in state.entries:
            self._check_target()
            return
        marker, request = self._next_marker(outcome, requests)
        if state.marker.topic is not None and state.marker.target != self._target:
            _log.warning(
                "the group has published %r to topic %s so far, and stops that now: this worker "
                "has another --publish or --name",
                *(state.marker.name, state.marker.topic),
            )
        if publisher is not None:
            if is_new := assignment is not self._prepared_for:
                publisher.prepare()
                self._prepared_for = assignment
            is_due = publisher.check_topic() or is_new or marker != state.marker
            if is_due and metric and outcome.counts.forgotten and outcome.is_whole:
                self._erase(metric())
            if is_due and (chosen := request.metric if request else metric and metric()):
                marker = marker._replace(revision=publisher.stage(chosen, marker.revision))
        if marker != state.marker and marker.covered >= state.marker.covered:
            self._commit(marker, assignment, scores, request and request.revision)

    def _erase(self, metric: Metric) -> None:
        """Take from the kept revisions each feature that has left the group's metric."""
        features = set(metric.feature_names or ())
        if self._features is None or self._features - features:
            with self._transactions.one():
                erase_features(TopicStore(self._state, self._transactions.deliver), metric)
        self._features = features

    def _next_marker(
        self, outcome: Outcome, requests: Requests
    ) -> tuple[PublishMarker, Request | None]:
        """Also return the request in force. A rollback is so until the group learns on from it."""
        events, (topic, name) = outcome.counts.events, self._target
        marker = self._state.marker._replace(
            covered=self._state.covered, topic=topic, name=name, requests=requests.tokens
        )
        if marker.rollback != requests.rollback_token:
            marker = marker._replace(rollback=requests.rollback_token, rollback_events=events)
        is_fresh = marker.rollback_events == events or not outcome.is_whole
        return marker, requests.pin or (requests.rollback if is_fresh else None)

    def _commit(
        self,
        marker: PublishMarker,
        assignment: Assignment,
        scores: dict[str, Any],
        restores: int | None,
    ) -> None:
        """Write the kept revision, the marker, the fencing offset and the metric as one.

        The metric goes last, so that not even an aborted record comes from a fenced worker.
        """
        state, transactions = self._state, self._transactions
        with transactions.one():
            if self._publisher is not None and (staged := self._publisher.staged) is not None:
                store = TopicStore(state, transactions.deliver)
                keep_revision(store, staged.number, staged.data, scores, restores)
                marker = marker._replace(kept=sorted(map(list, store.kept.items())))
            state.write_marker(transactions.deliver, marker)
            mark = state.mark(state.entries[self._first])
            transactions.fence({self._first: mark}, assignment.generation)
            if self._publisher is not None:
                self._publisher.send(transactions.deliver, state.origin(self._group))
        state.marker = marker

    def _check_target(self) -> None:
        marker, before = self._state.marker, self._seen
        self._seen = marker
        if before not in (None, marker) and marker.target != self._target and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "the worker that publishes for the group has another --publish or --name than "
                "this one: give all workers the same"
            )


def first_partition(plan: Plan) -> Any:
    return TopicPartition(min(plan.topics), 0)
