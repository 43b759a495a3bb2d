"""A lone consumer: topics as the feed of a checkpoint loop, through outages."""

import contextlib
import dataclasses
import logging
import time
from threading import Event
from typing import Any

from streamdml.base.model.report import RunSummary
from streamdml.errors import StreamError
from streamdml.kafka.errors import Unavailable, absent
from streamdml.kafka.items import ItemKeeper, ItemTopic
from streamdml.kafka.membership import Membership
from streamdml.kafka.plan import Plan
from streamdml.kafka.publisher import Publisher
from streamdml.kafka.reader import TopicReader
from streamdml.kafka.retrying import RetryLoop
from streamdml.kafka.start import start_positions
from streamdml.kafka.status import Status
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.folder import StateFolder
from streamdml.stream.loop import CannotSave, CheckpointLoop, Feed, Sink
from streamdml.stream.polled import Polled
from streamdml.stream.revisions import RevisionSelector
from streamdml.stream.store import FolderStore

_log = logging.getLogger("streamdml")

_DISK_PATIENCE = 30  # seconds, for a run that is meant to end


class Consumer(RetryLoop, Feed):
    """A consumer with its state in a folder. It reads every partition of its topics."""

    def __init__(
        self,
        plan: Plan,
        folder: StateFolder,
        checkpoint: Checkpoint,
        publisher: Publisher | None = None,
        items: ItemKeeper | None = None,
    ) -> None:
        super().__init__(Status.of(checkpoint))
        self._plan, self._cluster, self._checkpoint = plan, plan.cluster, checkpoint
        self._dead_letters, self._publisher = plan.new_dead_letters(), publisher
        self._engine = checkpoint.engine(self._dead_letters.add, plan.dedupe)
        self._answers, topics = plan.new_answers(), checkpoint.topics
        self._engine.on_answer = self._answers.add
        self._reader = TopicReader(plan.cluster, plan.topics, topics, self._on_gap, headers=False)
        self._reader.is_prompt, self._reader.is_in_time_order = plan.predictions is not None, True
        if plan.items is not None:
            items = ItemTopic(plan, self._engine, topics)
        self._items = items or ItemKeeper()
        self._group = Membership(plan, checkpoint.owner) if plan.group else None
        revisions = RevisionSelector(FolderStore(folder.path), checkpoint)
        sinks: list[Sink] = [self._answers, self._dead_letters, self._items, revisions]
        if publisher is not None:
            sinks.append(_Publishing(publisher, revisions, self))
        self._loop = CheckpointLoop(folder, checkpoint, plan.checkpoint_every, self, sinks)
        self._has_reached_kafka = self._is_prepared = False
        self._ends: tuple[float, dict[Any, int] | None] = 0.0, None  # the topics', at that time

    def run(self, stop: Event) -> RunSummary:
        """Run until stopped or idle, checkpoint all that was learned, and return the summary."""
        try:
            self._run_steps(stop)
            self._finish()
        except StreamError:
            self._save_what_can_be()
            raise
        finally:
            if self._group is not None:
                self._group.leave(reachable=self._is_prepared)
            self._disconnect()
        revision = None if self._publisher is None else self._checkpoint.revision
        summary = self._checkpoint.summary()
        failure = self._failure or self._checkpoint.counts.click_failure()
        return dataclasses.replace(summary, revision=revision, failure=failure)

    @property
    def has_caught_up(self) -> bool:
        return self._reader.has_polled and not self.status.lag

    # As a feed

    def read(self, until: float) -> bool:
        # Learning never waits for a solve here, as nothing is read that would have to.
        room = self._checkpoint.model.room()
        self.status.is_waiting = room == 0
        if records := self._reader.poll(room, self._prepare_for):
            self._engine.run(Polled(records, self._plan.decoder))
            self._answers.send()
            self._items.deliver(self._checkpoint)
            self.status.report = self._checkpoint.model.report()
            self._quiet_since = time.monotonic()
        self._note_status()
        return bool(records and self.status.lag) or not self._is_idle()

    def note_saved(self) -> None:
        self.status.note_checkpoint(self._checkpoint)
        lag = self._reader.lag()
        self._log_progress(self._checkpoint.summary(), after=f"; {lag:,} to read" if lag else "")

    def commit(self) -> None:
        """Tell lag monitors, and drop the requests to forget that no unread record can precede."""
        if self._group is not None:
            self._group.commit(self._reader.offsets)
        erasures, (at, ends) = self._checkpoint.erasures, self._ends
        if erasures.requests and (ends is None or self._reader.has_reached(ends)):
            erasures.settle(0 if ends is None else at)
            self._ends = time.time(), self._reader.ends()

    def _prepare_for(self, records: list[Any]) -> None:
        """Get the schemas and items that these records may need, before any position moves."""
        self._plan.prepare(records)
        self._items.catch_up()

    def _is_idle(self) -> bool:
        reader, quiet = self._reader, time.monotonic() - self._quiet_since
        if not self._plan.is_idle_after(quiet) or not reader.has_reached(reader.ends()):
            return False
        if self._plan.items and not reader.has_polled:
            return False
        if reader.missing:
            self._loop.make_checkpoint()
            raise StreamError(absent(reader.missing))
        return True

    def _on_gap(self, what: str, offsets: int, _: Any) -> None:
        self._plan.face_gap(what)
        self._checkpoint.counts.lost += offsets

    def _note_status(self) -> None:
        status = self.status
        status.lag, status.partitions = self._reader.lag(), len(self._reader.offsets)
        if missing := self._reader.missing:
            self.outage.report(absent(missing))
        elif self._reader.has_polled:  # Or each new connection would end a registry's outage.
            self.outage.end()
        self._note_health([self._engine.rejections])
        status.problem = status.problem or self._checkpoint.gap or None

    # Outages

    def _step(self) -> bool:
        try:
            if self._is_ready():
                return not self._loop.step()
        except CannotSave as error:
            raise Unavailable(str(error)) from error
        self.status.problem = f"joining group {self._plan.group}"
        self._quiet_since = time.monotonic()
        return False

    def _is_ready(self) -> bool:
        plan, positions = self._plan, self._checkpoint.topics
        if not self._has_reached_kafka:
            self._cluster.layouts(plan.topics)
            if not positions:
                positions.update(start_positions(plan))
            # The group knows this state by its owner, which a crash must therefore not lose.
            self._loop.write()
            self._has_reached_kafka = True
            _log.info(
                "learning from %s at %s, with dead letters to %s",
                *(", ".join(plan.topics), self._cluster, self._dead_letters),
            )
        if self._group is not None and not self._group.is_held():
            return False
        if not self._is_prepared:
            self._items.prepare()
            self._dead_letters.prepare()
            self._answers.prepare()
            if self._publisher is not None:
                self._publisher.prepare()
                self._loop.mark_unsaved()  # A crash may have kept the last metric from the topic.
            self._is_prepared, self._loop.due_at = True, time.monotonic()
        return True

    def _recover(self, error: Unavailable) -> None:
        if not isinstance(error.__cause__, CannotSave):
            self._disconnect()
            self._save_what_can_be()
        elif self._plan.until_idle is not None and self.outage.seconds > _DISK_PATIENCE:
            raise _unsaved(error) from error

    def _save_what_can_be(self) -> None:
        with contextlib.suppress(Unavailable, CannotSave, StreamError):
            self._loop.save()

    def _finish(self) -> None:
        try:
            self._loop.save()
        except (Unavailable, CannotSave) as error:
            raise _unsaved(error) from error
        try:
            if self._is_prepared:
                self._loop.make_checkpoint()
        except (Unavailable, CannotSave) as error:
            self._disconnect()
            _log.warning("%s; the metric is saved, and the next start publishes it", error)

    def _disconnect(self) -> None:
        """Drop the clients. New ones start from the given addresses, and find moved brokers."""
        self._is_prepared, self._ends = False, (0.0, None)
        for client in (self._reader, self._items, self._answers, self._cluster):
            client.close()


class _Publishing(Sink):
    """The metric as a sink. It is numbered before a checkpoint, and sent after it."""

    def __init__(self, publisher: Publisher, revisions: RevisionSelector, run: RetryLoop) -> None:
        self._publisher, self._revisions, self._run = publisher, revisions, run

    def review(self) -> bool:
        return self._publisher.check_topic()

    def deliver(self, checkpoint: Checkpoint) -> None:
        if self._revisions.pinned or not self._run.is_junk(checkpoint.counts):
            metric = self._revisions.metric()
            checkpoint.revision = self._publisher.stage(metric, checkpoint.revision)

    def publish(self) -> None:
        self._publisher.send()
        status = self._run.status
        status.revision, status.pinned = self._publisher.revision, self._revisions.pinned
        if (own := self._publisher.own) is not None:
            self._revisions.keep(own.number, own.data)


def _unsaved(error: Exception) -> StreamError:
    return StreamError(f"{error}; the last checkpoint stands, and a restart carries on from it")
