"""A Kafka cluster: its clients, and its topics' layout and settings."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, codec, errors
from kafka.admin import ConfigResource, MemberToRemove, OffsetSpec

from streamdml.errors import InputError, StreamError
from streamdml.kafka.connection import connect
from streamdml.kafka.delivery import Outgoing, arrivals, send
from streamdml.kafka.errors import CODECS_HINT, Unavailable, attempting, describe
from streamdml.kafka.internals import allow_record_size, drop_producer
from streamdml.kafka.login import with_login
from streamdml.kafka.settings import Brokers, Options, checked_brokers, checked_options

_log = logging.getLogger("streamdml")

COMPACTED = {"cleanup.policy": "compact"}
# Under the 100 MB that brokers and clients take by default in one request.
LARGEST_RECORD = 90 << 20
_NO_COORDINATOR_YET = (
    errors.CoordinatorLoadInProgressError,
    errors.CoordinatorNotAvailableError,
    errors.NotCoordinatorError,
)
_PRODUCER = {
    "linger_ms": 20,
    "batch_size": 256 << 10,
    "max_block_ms": 10_000,
    "max_request_size": 1_000_000,  # Some services hang up on much more.
    "enable_idempotence": True,
}
_MOST_IN_FLIGHT = 5  # that idempotence allows
_REFUSED_SETTINGS = (
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)


class Layout(NamedTuple):
    """A topic's id and its number of partitions.

    A topic that is deleted and made again gets another `id`, on Kafka 2.8 and later.
    """

    id: str | None
    partitions: int


class Cluster:
    """A cluster's admin client and producer, each made on first use and again after `close`."""

    def __init__(self, brokers: Brokers, options: Options | None) -> None:
        self._brokers = checked_brokers(brokers)
        self.options = with_login(checked_options(options))
        compression = self.options.get("compression_type")
        if compression and not getattr(codec, f"has_{compression}")():
            raise InputError(f"for {compression} compression, {CODECS_HINT}")
        self._admin_client: Any = None
        self._producer: Any = None

    def __str__(self) -> str:
        return ",".join(self._brokers)

    def new_consumer(self, fixed: Options | None = None, **defaults: Any) -> Any:
        """Return a new consumer. The user's options override `defaults`, and `fixed` both."""
        return connect(KafkaConsumer, self._brokers, defaults | self.options | dict(fixed or {}))

    def new_producer(self, **defaults: Any) -> Any:
        options, name = _PRODUCER | defaults | self.options, "max_in_flight_requests_per_connection"
        options[name] = min(options.get(name, _MOST_IN_FLIGHT), _MOST_IN_FLIGHT)
        producer = connect(KafkaProducer, self._brokers, options)
        allow_record_size(producer, self.options.get("max_request_size", LARGEST_RECORD))
        return producer

    @property
    def producer(self) -> Any:
        if self._producer is None:
            self._producer = self.new_producer()
        return self._producer

    def deliver(self, topic: str, records: Iterable[Outgoing]) -> list[Any]:
        """Send records, and return where each is once the brokers have all.

        After an error, the brokers may have any of them.
        """
        with attempting(f"write to topic {topic}"):
            return arrivals([send(self.producer, topic, record) for record in records])

    def layouts(self, topics: Sequence[str]) -> dict[str, Layout]:
        """Return the layout of each topic that exists, from a broker and not from a cache."""
        with attempting(f"reach Kafka at {self}"):
            described = self._admin.describe_topics(list(topics))
        layouts = {}
        for topic in described:
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                id = topic.get("topic_id")
                layouts[topic["name"]] = Layout(str(id) if id else None, len(topic["partitions"]))
            elif error is not errors.UnknownTopicOrPartitionError:
                with attempting(f"use topic {topic['name']}"):
                    raise error()
        return layouts

    def ends(self, topic: str, layout: Layout) -> list[int]:
        """Return the next offset of each partition."""
        return self._offsets(topic, layout, OffsetSpec.LATEST)

    def starts(self, topic: str, layout: Layout) -> list[int]:
        """Return the first offset that each partition still has."""
        return self._offsets(topic, layout, OffsetSpec.EARLIEST)

    def _offsets(self, topic: str, layout: Layout, which: Any) -> list[int]:
        parts = [TopicPartition(topic, number) for number in range(layout.partitions)]
        with attempting(f"use topic {topic}"):
            found = self._admin.list_partition_offsets(dict.fromkeys(parts, which))
        return [found[part].offset for part in parts]

    def ensure_topic(
        self, topic: str, partitions: int = -1, settings: Sequence[Mapping[str, str]] = ({},)
    ) -> None:
        """Make a topic that does not exist, with the first of `settings` that the broker allows."""
        if topic in self.layouts([topic]):
            return
        with attempting(f"create topic {topic}"):
            for configs in settings:
                layout = {topic: {"num_partitions": partitions, "configs": dict(configs)}}
                (result,) = self._admin.create_topics(layout, raise_errors=False)["topics"]
                if (kind := errors.for_code(result["error_code"])) not in _REFUSED_SETTINGS:
                    break
                if configs is not settings[-1]:
                    said = result["error_message"]
                    _log.info("asking for topic %s with fewer settings, as: %s", topic, said)
            if kind is errors.NoError:
                _log.info("created topic %s", topic)
            elif issubclass(kind, errors.RetriableError | errors.AuthorizationError):
                raise kind()
            elif kind is not errors.TopicAlreadyExistsError:
                said = result["error_message"] or describe(kind())
                raise StreamError(f"cannot create topic {topic}: {said}")
            self._admin.wait_for_topics([topic])

    def topic_settings(self, topic: str, *, may_be_new: bool = False) -> dict[str, str]:
        """Return a topic's settings, or none where these credentials may not see them.

        A broker that has yet to hear of a new topic answers in the same way, and is asked again.
        """
        resources, found = [ConfigResource("TOPIC", topic)], {}
        with attempting(f"describe topic {topic}"), contextlib.suppress(errors.AuthorizationError):
            for pause in (0, 0.1, 0.4, 1.5) if may_be_new else (0,):
                time.sleep(pause)
                if found := self._admin.describe_configs(resources, config_filter="all")["topic"][
                    topic
                ]:
                    break
        return {name: setting["value"] for name, setting in found.items()}

    def has_lone_replicas(self, topic: str) -> bool:
        """Tell whether some of a topic is on one broker alone, where there are several."""
        with attempting(f"describe topic {topic}"):
            (described,) = self._admin.describe_topics([topic])
            is_lone = any(len(part["replica_nodes"]) == 1 for part in described["partitions"])
            return is_lone and len(self._admin.describe_cluster()["brokers"]) > 1

    def change_topic(self, topic: str, settings: Mapping[str, str]) -> None:
        action = f"set {', '.join(f'{n}={v}' for n, v in settings.items())} on topic {topic}"
        resources = [ConfigResource("TOPIC", topic, dict(settings))]
        with attempting(action):
            result = self._admin.alter_configs(resources, raise_on_unknown=False)["topic"][topic]
        if result != "OK":
            raise StreamError(f"cannot {action}: {result}")

    def committed(self, group: str) -> dict[Any, Any]:
        with attempting(f"use group {group}"):
            for _ in range(20):  # A new cluster makes its topic of offsets only now.
                with contextlib.suppress(*_NO_COORDINATOR_YET):
                    return dict(self._admin.list_group_offsets(group)[group])
                time.sleep(0.25)
            raise errors.CoordinatorNotAvailableError

    def has_members(self, group: str) -> bool:
        """Tell whether a group is in use, as far as these credentials may see."""
        hidden = errors.AuthorizationError, errors.GroupIdNotFoundError
        with attempting(f"describe group {group}"), contextlib.suppress(*hidden):
            return bool(self._admin.describe_groups([group])[group]["members"])
        return False

    def remove_member(self, group: str, instance: str) -> None:
        with attempting(f"leave group {group}"):
            self._admin.remove_group_members(group, [MemberToRemove(group_instance_id=instance)])

    @contextlib.contextmanager
    def for_one_command(self) -> Iterator[None]:
        """Close afterwards. A user's command does not wait out an outage."""
        try:
            yield
        except Unavailable as error:
            raise StreamError(str(error)) from error
        finally:
            self.close()

    def close(self) -> None:
        """Drop the clients, and whatever the producer has not sent."""
        admin, producer = self._admin_client, self._producer
        self._admin_client = self._producer = None
        if admin is not None:
            admin.close()
        if producer is not None:
            drop_producer(producer)

    @property
    def _admin(self) -> Any:
        if self._admin_client is None:
            options = {"request_timeout_ms": 10_000} | self.options
            self._admin_client = connect(KafkaAdminClient, self._brokers, options)
        return self._admin_client
