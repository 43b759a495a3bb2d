"""Every use of kafka-python's private parts. Check each of them before raising its version."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from kafka import OffsetAndMetadata, errors
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.net import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.metadata import MetadataRequest
from kafka.record.util import decode_varint

from streamdml.stream.decoder import SCHEMA_HEADER

# At debug level these log every byte that is sent, a password included.
WIRE_LOGS = ("kafka.net.connection", "kafka.net.transport", "kafka.protocol.parser")
_CONNECT_MS = 5_000

# Connections


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """The base of what gives OAUTHBEARER its `token` and its `extensions`."""


def new_client(kind: Any, config: Mapping[str, Any]) -> Any:
    """Return a consumer, producer or admin client that creates no topic by asking about it."""
    networks = []

    def network(**settings: Any) -> Any:
        networks.append(KafkaNetClient(**settings))
        # The option of this name never gets there, and a mistyped topic would be created.
        networks[-1].cluster.config["allow_auto_create_topics"] = False
        return networks[-1]

    try:
        client = kind(**config, kafka_client=network)
    except BaseException:
        for left in networks:  # A constructor that fails leaves its thread running.
            left.close()
        raise
    if hasattr(client, "_fetcher"):
        client._fetcher.PartitionRecords = _Records
    return client


def try_broker(address: str, config: dict[str, Any]) -> tuple[bool, Exception | None]:
    """Connect and ask one question. Return whether it connected, and any error."""
    client = KafkaNetClient(**config | {"bootstrap_servers": address})
    manager, connected = client._manager, False

    async def ask() -> None:
        nonlocal connected
        node = client.cluster.bootstrap_brokers()[0].node_id
        connection = manager.get_connection(node, _CONNECT_MS, refresh_metadata_on_err=False)
        _keep_final_bytes(connection)
        await manager.wait_for(connection.init_future, _CONNECT_MS)
        connected = True
        await connection.send_request(MetadataRequest(topics=[]), request_timeout_ms=_CONNECT_MS)

    try:
        manager.run(ask)
    except Exception as error:
        return connected, error
    finally:
        client.close()
    return True, None


def _keep_final_bytes(connection: Any) -> None:
    """Keep bytes that come with the end of a stream, as a refusal does. kafka-python drops them."""
    connection_made = connection.connection_made

    def patch(transport: Any) -> None:
        receive = transport._sock_recv

        def bytes_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error

        transport._sock_recv = bytes_first
        connection_made(transport)

    connection.connection_made = patch


def request_rejoin(consumer: Any) -> None:
    """Make a consumer finish joining its group at its next poll."""
    consumer._coordinator.request_rejoin()


# Positions


def seek(consumer: Any, part: Any, offset: int, epoch: int) -> None:
    """Seek with the leader epoch, by which a broker notices a truncated log (KIP-320)."""
    consumer._subscription.assignment[part].seek(OffsetAndMetadata(offset, "", epoch))


def epoch_at_position(consumer: Any, part: Any) -> int:
    return int(consumer._subscription.assignment[part].position.leader_epoch)


# Producers


def allow_record_size(producer: Any, size: int) -> None:
    """Let one record be this large, while requests of several keep to `max_request_size`."""
    producer.config["max_request_size"] = size


def drop_producer(producer: Any) -> None:
    """Close a producer at once, and drop whatever it has not sent."""
    # `close` alone gives up if a flush times out, and leaves the thread sending.
    producer._sender.force_close()
    with contextlib.suppress(errors.KafkaError):
        producer.close(timeout=2)
    producer._closed = True


class TimedTransaction:
    """The last steps of a producer's transaction, with a timeout in seconds.

    The producer's own methods would wait for ever for a broker that is away.
    """

    def __init__(self, producer: Any) -> None:
        self._producer, self._manager = producer, producer._transaction_manager

    def send_offsets(self, offsets: Mapping[Any, Any], generation: Any, timeout: float) -> None:
        self._await(self._manager.send_offsets_to_transaction(offsets, generation), timeout)

    def commit(self, timeout: float) -> None:
        self._await(self._manager.begin_commit(), timeout)

    def abort(self, timeout: float) -> None:
        self._await(self._manager.begin_abort(), timeout)

    def _await(self, result: Any, timeout: float) -> None:
        self._producer._sender.wakeup()
        if not result.wait(1000 * timeout):
            raise errors.KafkaTimeoutError


# Fetched records, which take kafka-python longer to unpack than us to learn from


class _Records(Fetcher.PartitionRecords):  # type: ignore[misc]
    """kafka-python's unpacker, which by itself cannot get past an empty control batch."""

    def _contains_abort_marker(self, batch: Any) -> bool:
        marker = next(iter(batch), None) if batch.is_control_batch else None
        return marker is not None and bool(marker.abort)


class BareRecord(NamedTuple):
    """A Kafka record, which has its headers only if its batch has a schema id in one."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    leader_epoch: int = -1
    headers: Sequence[tuple[str, bytes | None]] = ()


def skip_headers(consumer: Any) -> None:
    """Let `consumer` return records that have only the fields of `BareRecord`."""
    consumer._fetcher.PartitionRecords = _BareRecords


class _BareRecords(_Records):
    """A quicker unpacker of one partition's fetch.

    One with a transaction, an old format or a wrong checksum is left to kafka-python.
    """

    def _unpack_records(self, part: Any, fetched: Any, *deserializers: Any) -> Iterator[Any]:
        batches = list(iter(fetched.next_batch, None))
        if not all(map(self._is_plain, batches)):
            again = SimpleNamespace(next_batch=partial(next, iter(batches), None))
            yield from super()._unpack_records(part, again, *deserializers)
            return
        for batch in batches:
            self.leader_epoch = batch.leader_epoch
            try:
                yield from self._unpack_batch(batch, *part)
            except (IndexError, ValueError) as error:
                raise CorruptRecordError(f"at offset {batch.base_offset} of {part}") from error
        if batches:  # Compaction may have removed a batch's last records.
            self.next_fetch_offset = batches[-1].next_offset
        self.drain()

    def _is_plain(self, batch: Any) -> bool:
        if batch.magic != 2 or batch.is_transactional or batch.is_control_batch:
            return False
        return not self.check_crcs or batch.validate_crc()

    def _unpack_batch(self, batch: Any, topic: str, partition: int) -> Iterator[BareRecord]:
        """Yield its records, each a size, attributes, time, offset, key, value and headers."""
        batch._maybe_uncompress()  # The layout is that of Kafka's KIP-98.
        data, at, base, new = bytes(batch._buffer), batch._pos, batch.base_offset, tuple.__new__
        epoch, has_ids = batch.leader_epoch, SCHEMA_HEADER.encode() in data
        is_appended = batch.timestamp_type == batch.LOG_APPEND_TIME  # The broker set one time.
        start = batch.max_timestamp if is_appended else batch.first_timestamp
        while at < len(data):
            size, at = decode_varint(data, at)
            end = at + size
            elapsed, at = decode_varint(data, at + 1)
            time = start if is_appended else start + elapsed
            delta, at = decode_varint(data, at)
            size, at = decode_varint(data, at)
            key = None if size < 0 else data[at : (at := at + size)]
            size, at = decode_varint(data, at)
            value = None if size < 0 else data[at : (at := at + size)]
            if not at < end <= len(data):
                raise ValueError("a record overruns its size")
            offset, headers = base + delta, list(_headers(data[at:end])) if has_ids else ()
            at, self.next_fetch_offset = end, offset + 1
            yield new(BareRecord, (topic, partition, offset, key, value, time, epoch, headers))


def _headers(data: bytes) -> Iterator[tuple[str, bytes | None]]:
    count, at = decode_varint(data, 0)
    for _ in range(count):
        size, at = decode_varint(data, at)
        if size < 0:
            raise ValueError("a header has no name")
        name = data[at : (at := at + size)].decode(errors="replace")
        size, at = decode_varint(data, at)
        yield name, None if size < 0 else data[at : (at := at + size)]
