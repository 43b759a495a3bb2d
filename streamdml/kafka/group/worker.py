"""A worker's loop, which owns the order of every durable step."""

import dataclasses
import logging
import time
from functools import partial
from threading import Event

from streamdml.base.metric import Metric
from streamdml.base.model.protocol import blank_like
from streamdml.base.model.report import RunSummary
from streamdml.errors import InputError
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.group.assignment import Assignee, Assignment
from streamdml.kafka.group.commits import commit
from streamdml.kafka.group.exchange import Exchange
from streamdml.kafka.group.moving import move_in
from streamdml.kafka.group.naming import name_of
from streamdml.kafka.group.outcome import Outcome, total_counts
from streamdml.kafka.group.partitions import AssignedPartitions
from streamdml.kafka.group.publishing import GroupPublisher
from streamdml.kafka.group.records import GroupConfig, require_features
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.topic_store import TopicStore
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.plan import Plan
from streamdml.kafka.publisher import Publisher
from streamdml.kafka.retrying import RetryLoop
from streamdml.kafka.start import start_positions
from streamdml.kafka.status import Status
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.history import Requests, read_requests
from streamdml.stream.majority import SETTLED_AFTER
from streamdml.stream.options import Asked, note_changes

_log = logging.getLogger("streamdml")

_FEWEST_TO_CLAIM = 3  # events of one width


class Worker(RetryLoop):
    """A group's worker. It learns from its partitions, and ends each round in a commit."""

    def __init__(
        self,
        plan: Plan,
        topic: str,
        asked: Asked,
        publisher: Publisher | None,
        moving: Checkpoint | None,
    ) -> None:
        self._plan, self._cluster, self._moving = plan, plan.cluster, moving
        self._config, self._publishes = GroupConfig.of(plan, asked.model), publisher is not None
        self._asked, self._model, self._blank = asked, asked.model, blank_like(asked.model)
        state = self._state = StateTopic(plan.cluster, topic)
        self._member = Assignee(plan, plan.all_topics, f"topic-{topic}")
        self._transactions = Transactions(plan.cluster, plan.group)
        self._assigned = AssignedPartitions(plan, state, self._blank)
        self._exchange = Exchange(state, self._assigned)
        self._requests = Requests()
        self._group_publisher = GroupPublisher(plan, state, self._transactions, publisher)
        self._assignment: Assignment | None = None
        super().__init__(Status(self._blank.report()))
        self._is_prepared = self._has_features = False
        self._round_at = time.monotonic()

    def run(self, stop: Event) -> RunSummary:
        """Run until stopped or idle, and return the group's summary.

        The learner then has the group's metric.
        """
        try:
            self._run_steps(stop)
            self._finish()
        finally:
            self._member.leave(reachable=self._is_prepared)
            self._disconnect()
        outcome = self._outcome()
        if self._state.entries:
            merged = outcome.merged(self._blank, self._state.features)
            if outcome.summaries:
                merged.merger().prepare_to_predict(list(outcome.summaries.values()))
            self._model.replace_with(merged)
        failure = self._failure or outcome.counts.click_failure()
        return dataclasses.replace(self._summary(outcome), failure=failure)

    def _recover(self, error: Unavailable) -> None:
        self._disconnect()

    def _step(self) -> bool:
        """Run one step, and tell whether the whole group has been idle for long enough."""
        assignment, assigned, status = self._ready(), self._assigned, self.status
        if assignment is None:
            status.problem = f"joining group {self._plan.group}"
            return False
        has_learned = assigned.learn(with_labels=not self._exchange.is_awaited)
        now, own, status.lag = time.monotonic(), assigned.partitions.values(), assigned.lag()
        if assigned.has_polled:
            self.outage.end()
        self._note_health([each.shard.engine.rejections for each in own])
        status.is_waiting = any(each.shard.is_waiting for each in own)
        if has_learned or any(each.shard.backlog for each in own):
            self._quiet_since = now
        if not self._has_features and self._agree_on_features(now):
            return False
        is_due = now >= self._round_at or self._plan.is_idle_after(now - self._quiet_since)
        is_stuck = self._exchange.is_awaited or any(each.shard.is_at_round_end for each in own)
        if (
            is_due
            or (is_stuck and not has_learned)
            or any(each.dead_letters.is_full() or each.answers.is_full() for each in own)
        ):
            self._end_round(assignment, publish=is_due)
        is_published = self._group_publisher.is_up_to_date(self._requests)
        return (
            self._plan.is_idle_after(now - self._quiet_since)
            and is_published
            and assigned.behind() == set()
        )

    def _ready(self) -> Assignment | None:
        if not self._is_prepared:
            self._prepare()
        assignment = self._member.assignment if self._member.is_held() else None
        if assignment is not None and assignment is not self._assignment:
            self._assignment = None
            self._assigned.take_over(assignment.partitions)
            self._assignment, self._has_features = assignment, self._state.features is not None
            self.status.partitions = len(assignment.partitions)
            if self._has_features:
                names = ", ".join(map(name_of, assignment.partitions))
                _log.info("holding %s", names or "no partition")
            self._exchange.start_anew()
            self._end_round(assignment, publish=False)
        return assignment

    def _prepare(self) -> None:
        """Check that this worker fits before it joins the group, so the others never notice."""
        state, plan = self._state, self._plan
        is_first = state.config is None
        layouts = plan.require(plan.all_topics)
        if is_first and not self._cluster.layouts([state.name]):
            self._group_publisher.require_own()  # before a mistyped topic is made
        state.prepare(plan.group, sum(layout.partitions for layout in layouts.values()))
        state.catch_up()
        if state.config is None:
            self._group_publisher.require_own()
        if self._moving is not None:
            move_in(self._moving, plan, self._config, state, self._transactions)
            self._moving = None
        if state.features is not None:
            require_features(state.features, self._blank.known_features, str(state))
        if (
            not state.entries
            and self._model.known_features.width > self._blank.known_features.width
        ):
            raise InputError("a group starts from a new learner: pass this one's metric as init")
        if state.config is not None and state.config.learner == self._config.learner:
            stored = dict(state.config.settings)
            stored.pop("init", None)  # A group keeps only its digest.
            self._asked.start_with(self._asked.settings(stored))
            self._blank.replace_with(blank_like(self._model))
            self._config = GroupConfig.of(plan, self._model)
        state.agree_on(self._config, partial(start_positions, plan))
        self._transactions.prepare()
        plan.new_answers().prepare()
        self._is_prepared = True
        if is_first and state.config is not None:
            note_changes(state.config.settings, self._config.settings)
            _log.info(
                "learning from %s at %s, with state in topic %s and dead letters to %s",
                *(", ".join(plan.topics), self._cluster, state.name, plan.new_dead_letters()),
            )

    def _agree_on_features(self, now: float) -> bool:
        """Agree on the group's features if possible. Tell whether nothing may be committed for now.

        A width is claimed only once a few events have it, as one may be a stray. Then the
        partitions are restored again, as another worker's claim may have won.
        """
        if (usual := self._assigned.usual_features()) is not None:
            features, events = usual
            is_sure = events >= (SETTLED_AFTER if self.status.lag else _FEWEST_TO_CLAIM)
            if (
                is_sure
                or self._blank.known_features.width
                or self._plan.is_idle_after(now - self._quiet_since)
            ):
                self._state.claim_features(features)
            else:
                self._state.catch_up()
        if self._state.features is None:
            return usual is not None
        self._assigned.drop()
        self._assignment = None
        return True

    def _end_round(self, assignment: Assignment, *, publish: bool) -> None:
        self._commit(assignment)
        outcome = self._outcome()
        self._exchange.run(outcome)
        if publish:
            self._publish(assignment, outcome)
            self._round_at = time.monotonic() + self._plan.checkpoint_every
        self._note_progress(outcome)

    def _publish(self, assignment: Assignment, outcome: Outcome) -> None:
        metric = None if self.is_junk(outcome.counts) else self._metric
        scores = dataclasses.replace(self._summary(outcome), revision=None).to_json()
        self._group_publisher.publish(assignment, outcome, self._requests, metric, scores)

    def _commit(self, assignment: Assignment) -> None:
        """Commit, read the others' commits and the user's requests, and follow any rollback."""
        partitions = self._assigned.partitions
        if commit(partitions, self._state, self._transactions, assignment.generation):
            self.status.saved_at = time.time()
        before = total_counts(self._state.entries)
        self._state.catch_up()
        if total_counts(self._state.entries) != before:  # The others are not idle.
            self._quiet_since = time.monotonic()
        self._requests = read_requests(TopicStore(self._state, self._cluster.deliver))
        if self._requests.rollback and self._assigned.roll_back(self._requests.rollback):
            self._commit(assignment)

    def _finish(self) -> None:
        assignment = self._assignment
        if not self._has_features and self._assigned.usual_features() is not None:
            return  # The width is not settled, so those few events are read again next time.
        if assignment is not None and assignment is self._member.assignment:
            try:
                self._commit(assignment)
                self._publish(assignment, self._outcome())
            except Unavailable as error:
                self._is_prepared = False
                _log.warning("%s; the last commit stands, and the group carries on from it", error)

    def _disconnect(self) -> None:
        """Drop the clients. New ones start from the given addresses, and find moved brokers."""
        self._is_prepared, self._assignment = False, None
        self._assigned.drop()
        self._group_publisher.forget()
        for client in (self._transactions, self._state, self._cluster):
            client.close()

    def _outcome(self) -> Outcome:
        plan, rollback = self._plan, self._requests.rollback_token
        return Outcome(self._state.entries, plan.items, plan.checkpoint_every, rollback)

    def _metric(self) -> Metric:
        return self._outcome().merged(self._blank, self._state.features).metric

    def _summary(self, outcome: Outcome) -> RunSummary:
        report = outcome.report(self._blank)
        if self._plan.items is not None:
            items = self._assigned.items
            report = report.with_items(len(items.engine.model.item_store) if items else 0)
        revision = self._state.marker.revision if self._publishes else None
        totals = outcome.counts.totals(is_mapped=self._config.map is not None)
        return RunSummary(self._config.learner, totals, report, revision)

    def _note_progress(self, outcome: Outcome) -> None:
        summary = self._summary(outcome)
        self.status.note_saved(outcome.counts, summary.report)
        self.status.pinned = self._requests.pinned
        self.status.revision = self._state.marker.revision
        self._log_progress(summary, before="the group has ")
