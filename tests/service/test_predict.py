"""A learner over HTTP."""

import re
import subprocess
from pathlib import Path

import pytest

from streamdml import AutoMetric, MetricRegressor
from tests.helpers import answered, holders, late_events
from tests.kafka.broker import eventually, unique
from tests.service.running import Served


def sent(served, events):
    answers = []
    for event in events:
        status, body = served.ask("/events" if "y" in event else "/predict", event)
        assert status == 200, body
        answers += [body] * ("y" not in event)
    return answers


def gauge(served, name):
    found = re.search(rf"^streamdml_{name} (.*)", served.ask("/metrics")[1], re.M)
    return found and float(found[1])


@pytest.mark.slow
def test_the_answers_are_the_same_through_kills_and_reads(tmp_path):
    events, answers = late_events(240), []
    expected, checkpoint = answered(events, AutoMetric(seed=0))
    for start, flags in (
        (0, ["--learner", "auto"]),
        (150, ["--checkpoint-every", 0.05]),
        (300, []),
    ):
        with Served(tmp_path, *flags) as served:  # It ends with SIGKILL.
            if start:  # Its answer was lost, so the client sends it again.
                last = next(each for each in events[start - 1 :: -1] if "x" in each)
                assert sent(served, [last]) == answers[-1:]
            for event in events[start : start + 150]:
                answers += sent(served, [event])
                assert served.ask("/predict", {"x": events[0]["x"]})[1]["id"] is None
            accuracy, waiting = gauge(served, "answers_accuracy"), gauge(served, "waiting_rows")
    assert answers == expected
    assert (accuracy, waiting) == (checkpoint.summary().totals.accuracy, 40)
    assert AutoMetric.load(tmp_path).metric == checkpoint.model.metric


def test_batches_bad_rows_maps_and_forgetting(tmp_path):
    events = late_events(120, numbers=True)
    mapping = "{type: 'label', id: order, y: minutes}"
    with Served(tmp_path / "own", "--learner", "regressor") as served:
        receipt = served.ask("/events", events)[1]
        assert receipt["answers"] == answered(events, MetricRegressor(seed=0))[0]
        rows = [{"x": events[0]["x"], "id": "secret"}, {"x": {"f0": "tall"}, "id": 1}, {"y": 1}]
        status, (good, *bad) = served.ask("/predict", rows)
        assert status == 200 and good["interval"][0] < good["prediction"] < good["interval"][1]
        assert "'tall', not a number" in bad[0]["error"] and "`y`" in bad[1]["error"]
        assert served.ask("/predict", rows[1])[0] == 422
        assert served.ask("/rerank", {"candidates": [1]})[0] == 404
        assert {"/predict", "/events"} < served.ask("/openapi.json")[1]["paths"].keys()
        served.ask("/events", {"type": "forget", "id": "secret"})
        served.stop()
    assert holders(tmp_path / "own", "secret") == []
    with Served(tmp_path / "mapped", "--learner", "regressor", "--map", mapping) as served:
        assert served.ask("/predict", {"x": {"km": 3}, "id": 7})[1]["prediction"] is None
        served.ask("/events", {"order": 7, "minutes": 12.5})
        assert served.ask("/predict", {"x": {"km": 3}})[1]["prediction"] == pytest.approx(12.5)
    assert MetricRegressor.load(tmp_path / "mapped").metric.events == 1


@pytest.mark.slow
def test_replicas_score_the_answers_that_either_gave(broker, tmp_path):
    events, said = late_events(150, delay=20), {}
    flags = "--learner", "auto", "--brokers", broker.address, "--topic", unique()
    flags += "--checkpoint-every", 0.1
    with Served(tmp_path / "a", *flags) as one, Served(tmp_path / "b", *flags) as other:
        for number, event in enumerate(events):
            said |= {a["id"]: a["prediction"] for a in sent((one, other)[number % 3 == 0], [event])}
        hits = [said[each["id"]] == each["y"] for each in events if "y" in each]
        for replica in (one, other):
            eventually(lambda: gauge(replica, "joined_total") == len(hits))  # noqa: B023
            assert gauge(replica, "answers_accuracy") == sum(hits) / len(hits) > 0.3


def test_the_manuals_curl_session_gives_its_answers(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text("utf-8")
    session = re.search(r"```sh\n(curl.*?)```", page, re.DOTALL)[1]
    with Served(tmp_path, "--learner", "auto") as served:
        command = session.replace("http://127.0.0.1:8080", served.url)
        said = subprocess.check_output(["sh", "-ec", command.replace("curl", "curl --noproxy '*'")])
    assert said.decode() == "".join(re.findall(r"^# (.*)", session, re.M))
