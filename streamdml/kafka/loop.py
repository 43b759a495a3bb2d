"""The consumer's loop, which owns the order of every durable step."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from threading import Event
from typing import Any

from streamdml.base.model.report import RunSummary
from streamdml.errors import StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.dead_letters import DeadLetters
from streamdml.kafka.errors import Unavailable, absent
from streamdml.kafka.items import ItemKeeper, ItemTopic
from streamdml.kafka.membership import Membership, NoMembership
from streamdml.kafka.plan import Plan
from streamdml.kafka.publisher import Publisher
from streamdml.kafka.reader import TopicReader
from streamdml.kafka.retrying import PROGRESS_SECONDS, RetryLoop
from streamdml.kafka.start import start_positions
from streamdml.kafka.status import Status
from streamdml.stream.checkpoint import Checkpoint, StateStore
from streamdml.stream.polled import Polled
from streamdml.stream.revisions import RevisionSelector

_log = logging.getLogger("streamdml")

_DISK_PATIENCE = 30  # seconds, for a run that is meant to end


class _CannotWrite(Unavailable):
    """A failure to write to the disk, which is retried."""

    pass


class ConsumerLoop(RetryLoop):
    """A lone consumer's loop, which polls, learns and checkpoints.

    While a checkpoint is due and fails, nothing more is read.
    """

    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        store: StateStore,
        checkpoint: Checkpoint,
        dead_letters: DeadLetters,
        publisher: Publisher | None,
        revisions: RevisionSelector,
        items: ItemKeeper | None = None,
    ) -> None:
        super().__init__(Status(checkpoint.model.report()))
        self.status.note_saved(checkpoint.counts, self.status.report)
        self._plan, self._cluster, self._store, self._checkpoint = plan, cluster, store, checkpoint
        self._dead_letters, self._publisher, self._revisions = dead_letters, publisher, revisions
        self._engine = checkpoint.engine(dead_letters.add, plan.dedupe)
        self._reader = TopicReader(
            cluster, plan.topics, checkpoint.topics, self._on_gap, headers=False
        )
        self._items = items or ItemTopic(plan, cluster, self._engine, checkpoint.topics)
        self._group: Membership | NoMembership = NoMembership()
        if plan.group:
            self._group = Membership(cluster, plan.group, plan.topics, checkpoint.owner)
        self._has_reached_kafka = self._is_prepared = self._is_unsaved = False
        self._saved_offsets: dict[Any, int] = {}
        self._ends: tuple[float, dict[Any, int] | None] = 0.0, None  # the topics', at that time
        self._save_at = self._report_at = time.monotonic()

    def run(self, stop: Event) -> RunSummary:
        """Run until stopped or idle, checkpoint all that was learned, and return the summary."""
        try:
            self._run_steps(stop)
            self._finish()
        except StreamError:
            self._save_what_can_be()
            raise
        finally:
            self._group.leave(reachable=self._is_prepared)
            self._disconnect()
        revision = None if self._publisher is None else self._checkpoint.revision
        return dataclasses.replace(
            self._checkpoint.summary(), revision=revision, failure=self._failure
        )

    @property
    def has_caught_up(self) -> bool:
        return self._reader.has_polled and not self.status.lag

    @property
    def outage(self) -> str | None:
        return self._outage.problem

    def _recover(self, error: Unavailable) -> None:
        if not isinstance(error, _CannotWrite):
            self._disconnect()
            self._save_what_can_be()
        elif self._plan.until_idle is not None and self._outage.seconds > _DISK_PATIENCE:
            raise _unsaved(error) from error

    def _step(self) -> bool:
        """Run one step, and tell whether the topics have been idle for long enough."""
        if not self._is_ready():
            self.status.problem = f"joining group {self._plan.group}"
            self._quiet_since = time.monotonic()
            return False
        if time.monotonic() >= self._save_at or self._dead_letters.is_full:
            self._make_checkpoint()
        # Learning never waits for a solve here, as nothing is read that would have to.
        room = self._checkpoint.model.room()
        self.status.is_waiting = room == 0
        records = self._reader.poll(room, self._prepare_for)
        if records:
            self._is_unsaved = True
            self._engine.run(Polled(records, self._plan.decoder))
            self._items.flush()
            self.status.report = self._checkpoint.model.report()
            self._quiet_since = time.monotonic()
        self._note_status()
        if (records and self.status.lag) or not self._is_idle():
            return False
        self._make_checkpoint()
        return True

    def _prepare_for(self, records: list[Any]) -> None:
        """Get the schemas and items that these records may need, before any position moves."""
        self._plan.prepare(records)
        was_unsaved, self._is_unsaved = self._is_unsaved, True  # It may fail half way.
        self._is_unsaved = self._items.catch_up() or was_unsaved

    def _is_ready(self) -> bool:
        if not self._has_reached_kafka:
            self._cluster.layouts(self._plan.topics)
            if not (positions := self._checkpoint.topics):
                positions.update(
                    start_positions(self._cluster, self._plan.topics, self._plan.start)
                )
            # The group knows this state by its owner, which a crash must therefore not lose.
            self._write()
            self._has_reached_kafka = True
            _log.info(
                "learning from %s at %s, with dead letters to %s",
                *(", ".join(self._plan.topics), self._cluster, self._dead_letters),
            )
        if not self._group.is_held():
            return False
        if not self._is_prepared:
            self._is_unsaved |= self._items.prepare()
            self._dead_letters.prepare()
            if self._publisher is not None:
                self._publisher.prepare()
                self._is_unsaved = True  # A crash may have kept the last metric from the topic.
            self._is_prepared, self._save_at = True, time.monotonic()
        return True

    def _make_checkpoint(self) -> None:
        """Deliver the dead letters, save, publish and commit the offsets, in that order.

        A crash at any point repeats work from the last step 2 on, and loses nothing.
        """
        if self._publisher is not None and self._publisher.check_topic():
            self._is_unsaved = True
        with _writing():
            self._is_unsaved |= self._revisions.follow_requests()
        self._settle_erasures()
        self._save()  # 1 and 2
        if self._publisher is not None:
            self._publisher.send()  # 3. Publish a metric that is known to be saved.
            self.status.revision = self._publisher.revision
            self.status.pinned = self._revisions.pinned
            if (own := self._publisher.own) is not None:
                with _writing():
                    self._revisions.keep(own.number, own.data)
        self._group.commit(self._saved_offsets)  # 4. Tell lag monitors.
        self._save_at = time.monotonic() + self._plan.checkpoint_every

    def _settle_erasures(self) -> None:
        """Drop the requests to forget that no unread record can precede."""
        erasures, (at, ends) = self._checkpoint.erasures, self._ends
        if erasures.requests and (ends is None or self._reader.has_reached(ends)):
            erasures.settle(0 if ends is None else at)
            self._ends = time.time(), self._reader.ends()

    def _save(self) -> None:
        checkpoint, offsets = self._checkpoint, self._reader.offsets
        if not self._is_unsaved and offsets == self._saved_offsets:
            return
        with _writing():  # 1. Rejects and items are safe before a checkpoint passes them.
            self._dead_letters.deliver(checkpoint.erasures)
        self._items.flush()
        is_junk = self._is_junk(checkpoint.counts) and not self._revisions.pinned
        if self._publisher is not None and not is_junk:
            metric = self._revisions.metric()
            checkpoint.revision = self._publisher.stage(metric, checkpoint.revision)
        self._write()  # 2. The model, the counts and the positions, in one write.
        self._is_unsaved, self._saved_offsets = False, offsets
        self._report_progress()

    def _write(self) -> None:
        with _writing():
            self._store.save(self._checkpoint)
        self.status.saved_at = time.time()
        self.status.note_saved(self._checkpoint.counts, self._checkpoint.model.report())

    def _save_what_can_be(self) -> None:
        if self._is_unsaved:
            with contextlib.suppress(Unavailable, StreamError):
                self._save()

    def _finish(self) -> None:
        try:
            if self._is_unsaved or self._is_prepared:
                self._save()
        except Unavailable as error:
            raise _unsaved(error) from error
        try:
            if self._is_prepared:
                self._make_checkpoint()
        except Unavailable as error:
            self._disconnect()
            _log.warning("%s; the metric is saved, and the next start publishes it", error)

    def _disconnect(self) -> None:
        """Drop the clients. New ones start from the given addresses, and find moved brokers."""
        self._is_prepared, self._ends = False, (0.0, None)
        self._reader.close()
        self._items.close()
        self._cluster.close()

    def _is_idle(self) -> bool:
        idle, reader = self._plan.until_idle, self._reader
        if idle is None or time.monotonic() - self._quiet_since < idle:
            return False
        if not reader.has_reached(reader.ends()) or (self._plan.items and not reader.has_polled):
            return False
        if reader.missing:
            self._make_checkpoint()
            raise StreamError(absent(reader.missing))
        return True

    def _on_gap(self, what: str, offsets: int, _: Any) -> None:
        self._plan.face_gap(what)
        self._checkpoint.counts.lost += offsets
        self._is_unsaved = True

    def _note_status(self) -> None:
        self.status.lag, self.status.partitions = self._reader.lag(), len(self._reader.offsets)
        self._note_health([self._engine.rejections])
        if missing := self._reader.missing:
            self._outage.report(absent(missing))
        elif self._reader.has_polled:  # Or each new connection would end a registry's outage.
            self._outage.end()
        self.status.problem = (
            self._outage.problem or self.status.problem or self._checkpoint.gap or None
        )

    def _report_progress(self) -> None:
        if time.monotonic() >= self._report_at and self._checkpoint.counts.events:
            self._report_at = time.monotonic() + PROGRESS_SECONDS
            lag = self._reader.lag()
            done = self._checkpoint.summary().in_words()
            _log.info("%s%s", done, f"; {lag:,} to read" if lag else "")


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _CannotWrite(f"cannot write {error.filename}: {error.strerror}") from error


def _unsaved(error: Exception) -> StreamError:
    return StreamError(f"{error}; the last checkpoint stands, and a restart carries on from it")
