"""`streamdml serve` as a process, and a client for it."""

import http.client
import json
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from streamdml.stream.codec import encode_event
from tests.kafka.broker import eventually


class Served:
    def __init__(self, state, *flags, **options):
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        command = [sys.executable, "-m", "streamdml", "serve", "--state", state, "--port=0", *flags]
        pipes = {"stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(list(map(str, command)), **pipes, **options)

        def port():
            assert self.process.poll() is None, self.log
            return re.search(r"serving on http://[\d.]+:(\d+)", self.log)

        self.port = int(eventually(port, 120)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        with self._log:
            assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def ask(self, route, body=None, **headers):
        """Return the status and the answer. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            data = body if body is None or isinstance(body, bytes) else encode_event(body)
            connection.request("GET" if body is None else "POST", route, data, headers)
            answer = connection.getresponse()
            is_json = answer.getheader("Content-Type") == "application/json"
            return answer.status, (json.loads if is_json else bytes.decode)(answer.read())
        finally:
            connection.close()

    def counter(self, name):
        return float(re.search(rf"^streamdml_{name}_total (.*)", self.ask("/metrics")[1], re.M)[1])
