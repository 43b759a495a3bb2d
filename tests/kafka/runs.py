"""A consumer and its topic, run to the end, on a thread, or as a process."""

import contextlib
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streamdml import OnlineITML
from streamdml.kafka import consume
from streamdml.stream.folder import StateFolder
from tests.kafka.broker import eventually, unique

PASSWORD = "correct-horse"


class Job:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.state = broker, folder, folder / "state"
        self.topic, self.group, self.published = unique(), unique(), unique()
        self.model = None
        self._processes = []

    def create(self, values=(), partitions=1, **configs):
        self.broker.topic(partitions, self.topic, configs)
        self.send(values, partitions=range(partitions))

    def send(self, values, **options):
        self.broker.send(self.topic, values, **options)

    def run(self, model=None, **options):
        self.model = OnlineITML(seed=0) if model is None else model
        defaults = {"brokers": self.broker.address, "topics": self.topic, "group": self.group}
        return consume(self.model, **defaults | self.keeping() | {"until_idle": 0} | options)

    def keeping(self):
        return {"state": self.state}

    @contextlib.contextmanager
    def running(self, **options):
        stop = threading.Event()
        options = {"until_idle": None, "checkpoint_every": 0.1, "stop": stop} | options
        with ThreadPoolExecutor(1) as pool:
            try:
                yield (result := pool.submit(self.run, **options))
            finally:
                stop.set()
                result.result()

    def start(self, *flags, learner="itml", program=("streamdml",), env=None):
        command = [sys.executable, "-m", *program, "consume", "--brokers", self.broker.address]
        command += ["--topic", self.topic, "--group", self.group, "--json"]
        command += [f"--{name.replace('_', '-')}={at}" for name, at in self.keeping().items()]
        command += ["--learner", learner]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        root = Path(__file__).parents[2]
        process = subprocess.Popen([*command, *map(str, flags)], cwd=root, env=env, **pipes)
        self._processes.append(process)
        return process

    def end_processes(self):
        while self._processes:
            with self._processes.pop() as process:
                process.kill()

    def saved(self):
        """The newest checkpoint, read without the lock."""
        with contextlib.suppress(FileNotFoundError):
            return StateFolder(self.state).load()

    def await_saved(self, records):
        def covered():
            saved = self.saved()
            return saved and saved.counts.events + saved.counts.rejected >= records and saved

        return eventually(covered)

    def letters(self):
        return list(map(json.loads, (self.state / "dead-letters.jsonl").read_text().splitlines()))


def finished(process, status=0):
    """Return a process's summary and its log."""
    out, log = process.communicate(timeout=180)
    assert process.returncode == status, log
    assert "Traceback" not in log
    return json.loads(out or "null"), log
