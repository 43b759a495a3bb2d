"""Kafka's transactions, which make state and offsets one step."""

import contextlib
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kafka import errors

from streamdml.errors import StreamError
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.delivery import PATIENCE_SECONDS, Outgoing, arrivals, send
from streamdml.kafka.errors import Unavailable, describe
from streamdml.kafka.internals import TimedTransaction, drop_producer

# A transaction that a dead worker left open blocks the others for this long.
_TIMEOUT_MS = 20_000
_ABORT_SECONDS = 2
_FATAL_ERRORS = (
    errors.AuthorizationError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.UnsupportedVersionError,
)


class Transactions:
    """A worker's transactional producer.

    After any failure, only the state topic can tell whether the transaction was committed.
    """

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster
        self._id = f"streamdml-{group}-{secrets.token_hex(8)}"
        self._producer: Any = None

    def prepare(self) -> None:
        """Start the producer, which also ends a transaction that a failure has left open."""
        if self._producer is None:
            self._producer = self._cluster.new_producer(
                transactional_id=self._id,
                transaction_timeout_ms=_TIMEOUT_MS,
                linger_ms=0,
                batch_size=16 << 10,  # A batch of several pieces could outgrow the topic's limit.
            )
            with self._failing("start transactions"):
                self._producer.init_transactions()

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        """Run the body in one transaction, which is aborted if the body raises."""
        self.prepare()
        with self._failing("commit"):
            self._producer.begin_transaction()
            try:
                yield
            except Exception:
                with contextlib.suppress(errors.KafkaError):
                    TimedTransaction(self._producer).abort(_ABORT_SECONDS)
                raise
            TimedTransaction(self._producer).commit(PATIENCE_SECONDS)

    def deliver(self, topic: str, records: Iterable[Outgoing]) -> list[Any]:
        return arrivals([send(self._producer, topic, record) for record in records])

    def fence(self, offsets: Mapping[Any, Any], generation: Any) -> None:
        """Add offsets, which fails unless the partitions are still this worker's (KIP-447)."""
        TimedTransaction(self._producer).send_offsets(offsets, generation, PATIENCE_SECONDS)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            drop_producer(producer)

    @contextlib.contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except (errors.CommitFailedError, errors.ProducerFencedError) as error:
            has_moved = isinstance(error, errors.CommitFailedError)
            why = "the group has moved on" if has_moved else "transaction_timeout_ms has passed"
            raise Unavailable(
                f"fenced off, as {why}: each partition goes back to its last commit"
            ) from error
        except errors.KafkaError as error:
            is_fatal = isinstance(error, _FATAL_ERRORS) or "InvalidTransactionTimeout" in str(error)
            kind = StreamError if is_fatal else Unavailable
            raise kind(f"cannot {action}: {describe(error)}") from error
