"""`streamdml serve` in a process of its own, as the page's back end reaches it."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import threading
from http.client import HTTPConnection, HTTPException
from typing import Any

from streamdml.errors import InputError

# Unguarded, and with a step for each click, so that a few show. A real service keeps the defaults.
OPTIONS = "distance=cosine", "guard=false", "batch_size=1", "learning_rate=0.05"
_PATIENCE = 10  # seconds


class Service:
    """A service with a new state, which `close` throws away."""

    def __init__(self) -> None:
        self._state = tempfile.TemporaryDirectory()
        command = [sys.executable, "-m", "streamdml", "serve", "--state", self._state.name]
        command += ["--port=0", *(f"--set={option}" for option in OPTIONS)]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        for line in self._process.stderr:
            if found := re.search(r"serving on http://(\S+)", line):
                self._address = found[1]
                break
        else:
            raise InputError(f"the ranking service did not start: {line.strip()}")
        self._drain = threading.Thread(target=self._process.stderr.read, daemon=True)
        self._drain.start()

    def post(self, route: str, body: Any) -> dict[str, Any]:
        try:
            with contextlib.closing(HTTPConnection(self._address, timeout=_PATIENCE)) as connection:
                connection.request("POST", route, json.dumps(body))
                answer = json.load(connection.getresponse())
        except (OSError, HTTPException):
            raise InputError("The ranking service is away. Forget clicks starts it anew.") from None
        if "error" in answer:
            raise InputError(answer["error"])
        return answer

    def close(self) -> None:
        with self._state, self._process:
            self._process.kill()
            self._drain.join()
