import json
from pathlib import Path
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from streamdml import Metric
from streamdml.cli import app


class Learned(NamedTuple):
    summary: dict
    metric: Metric


@pytest.fixture
def streamdml(tmp_path, monkeypatch):
    """Run a command in this process, with `content` in a file called `data`."""
    monkeypatch.chdir(tmp_path)

    def run(command, content=None, **options):
        if content is not None:
            Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(app, command.split(), catch_exceptions=False, **options)

    return run


@pytest.fixture
def learn(streamdml):
    def run(content, flags=""):
        result = streamdml(f"learn data --learner itml --out metric --json {flags}", content)
        return Learned(json.loads(result.stdout), Metric.load("metric"))

    return run
