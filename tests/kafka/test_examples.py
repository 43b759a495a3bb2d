"""The Kafka example and the code in its docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_subscriber_of_the_example_ends_with_a_gain(job):
    def example(name, *arguments):
        script = ROOT / "examples" / "kafka_service" / name
        command = [sys.executable, script, job.broker.address, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with example("feed.py", job.topic, "1e6") as feeder:
        assert feeder.stdout.read() == "10,000 pairs sent\n"
    job.run(publish=job.published)
    with example("follow.py", job.published) as follower:
        printed = follower.stdout.readline() + follower.stdout.readline()
        follower.kill()
    before, after = map(float, re.findall(r"([\d.]+)%", printed))
    assert after > before + 30


def test_the_docs_code_runs(broker, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "kafka.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(code.replace("localhost:9092", broker.address), names)
    assert "'events': 500" in capsys.readouterr().out
    assert names["metric"] == names["model"].metric
