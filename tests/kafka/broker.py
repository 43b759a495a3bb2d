"""A real broker from scripts/broker, and plain kafka-python clients for it."""

import contextlib
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError

SCRIPT = Path(__file__).parents[2] / "scripts" / "broker"
TOOL_MISSING = 69


class ToolMissing(Exception):
    pass


def free_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


def eventually(condition, seconds=60):
    """Return the first true result. The limit only ends a hang: it is no test of speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Broker:
    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.settings = {}
        self._process = None

    def start(self):
        self.folder.mkdir(exist_ok=True)
        log = self.folder / "log"
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        with log.open("w") as file:
            command = [sys.executable, SCRIPT, str(self.port), self.folder, *settings]
            self._process = subprocess.Popen(command, stdout=file, stderr=file)

        def listens():
            if self._process.poll() == TOOL_MISSING:
                raise ToolMissing(log.read_text().strip())
            assert self._process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        def answers():
            # After a kill it listens well before it has recovered its log.
            with contextlib.suppress(KafkaTimeoutError), self.admin() as admin:
                return admin.describe_cluster()["brokers"]

        eventually(listens, 600)  # The first start fetches Kafka.
        eventually(answers, 180)

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def admin(self):
        return contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address))

    def topic(self, partitions=1, name=None, configs=None):
        name = name or unique()
        with self.admin() as admin:
            layout = {"num_partitions": partitions, "configs": configs or {}}
            admin.create_topics({name: layout}, wait_for_metadata=True)
        return name

    def delete(self, topic):
        with self.admin() as admin:
            admin.delete_topics([topic])
            eventually(lambda: topic not in admin.list_topics())

    def producer(self, **options):
        options |= {"max_request_size": 64 << 20, "batch_size": 1 << 18, "linger_ms": 5}
        return contextlib.closing(KafkaProducer(bootstrap_servers=self.address, **options))

    def send(self, topic, values, key=b"key", partitions=(0,), headers=None):
        """Write bytes as they are, to each of `partitions` in turn."""
        with self.producer() as producer:
            futures = [
                producer.send(topic, value, key, headers, partitions[number % len(partitions)])
                for number, value in enumerate(values)
            ]
            for future in futures:
                future.get()

    def read(self, topic, **options):
        consumer = KafkaConsumer(bootstrap_servers=self.address, fetch_max_wait_ms=50, **options)
        with contextlib.closing(consumer):
            parts = [TopicPartition(topic, part) for part in consumer.partitions_for_topic(topic)]
            consumer.assign(parts)
            consumer.seek_to_beginning()
            ends, records = consumer.end_offsets(parts), []
            while any(consumer.position(part) < ends[part] for part in parts):
                records += [record for some in consumer.poll(200).values() for record in some]
        return records

    def committed(self, group):
        """Return the sum of a group's offsets, as a lag monitor would read them."""
        with self.admin() as admin:
            return sum(mark.offset for mark in admin.list_group_offsets(group)[group].values())


def unique():
    return uuid.uuid4().hex[:12]
