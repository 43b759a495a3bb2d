"""The ranking service, as a process on loopback."""

import http.client
import json
import os
import random
import re
import resource
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamdml import InputError
from streamdml.base import limits
from streamdml.cli import app
from streamdml.search import HybridRanker
from streamdml.stream.decoder import Decoder
from streamdml.stream.folder import StateFolder
from tests.kafka.broker import eventually
from tests.kafka.fixtures import lacking
from tests.search import synthetic
from tests.service.running import Served

EXAMPLES = Path(__file__).parents[2] / "examples" / "search"
PROBLEM = synthetic.problem(noise=2, rows=560)
EVENTS = synthetic.item_events(PROBLEM) + synthetic.log_events(PROBLEM, 700)
OPTIONS = {"join_window": 30, "batch_size": 20}
FLAGS = [f"--set={name}={value}" for name, value in OPTIONS.items()]
ASKED = {
    "query": PROBLEM.queries[0],
    "candidates": [*(f"sku-{n}" for n in range(30)), "unknown"],
    "scores": [n / 100 for n in range(31)],
    "user": "u7",
}
ITEM = {"type": "item", "id": "new", "x": [1, 2, 3, 4]}


def library(events=EVENTS, **options):
    return synthetic.teach(HybridRanker(seed=0, **OPTIONS, **options), events)


def assert_ranks_as(served, ranker):
    expected = {"order": ranker.rerank(**ASKED), "scores": ranker.score(**ASKED).tolist()}
    assert served.ask("/rerank", ASKED) == (200, expected)
    assert expected["order"] != list(range(30, -1, -1))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state")) as served:
        assert served.ask("/events", ITEM) == (200, {"accepted": 1, "rejected": []})
        yield served


shared = pytest.mark.xdist_group("service")


@pytest.mark.slow
def test_it_carries_on_from_learn_and_through_a_kill_as_the_library_would(tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(b"\n".join(synthetic.encoded(EVENTS[:400])))
    command = ["learn", str(log), "--learner=hybrid", "--state", str(tmp_path / "state"), *FLAGS]
    CliRunner().invoke(app, command, catch_exceptions=False)
    with Served(tmp_path / "state") as served:
        for start in range(400, len(EVENTS), 100):
            assert served.ask("/events", EVENTS[start : start + 100])[1]["rejected"] == []
            assert served.ask("/rerank", ASKED)[0] == 200
        assert_ranks_as(served, ranker := library())
    with Served(tmp_path / "state") as served:
        assert_ranks_as(served, ranker)
        served.stop()
    assert StateFolder(tmp_path / "state").load().model.counts == ranker.counts


@pytest.mark.slow
def test_after_20_kills_under_traffic_each_acknowledged_event_counts_once(tmp_path):
    # With no ids and no times, an impression that was learned twice would count twice.
    pages = [event for event in EVENTS if event["type"] == "impression"] * 12
    events = synthetic.item_events(PROBLEM) + [
        {
            "type": "impression",
            "query": page["query"],
            "results": page["results"],
            "clicked": [n % 3],
        }
        for n, page in enumerate(pages)
    ]
    acknowledged, delays = 0, random.Random(0)
    for _ in range(20):
        with Served(tmp_path, *FLAGS, "--set=guard=false", "--checkpoint-every=0.05") as served:
            stored = int(served.counter("events"))
            assert stored in (acknowledged, acknowledged + 3)  # One request was under way.
            acknowledged = stored
            (killer := threading.Timer(delays.uniform(0.05, 0.3), served.process.kill)).start()
            try:
                while served.ask("/events", events[acknowledged : acknowledged + 3])[0] == 200:
                    acknowledged += len(events[acknowledged : acknowledged + 3])
                    served.ask("/rerank", ASKED)
            except (OSError, http.client.HTTPException):
                killer.join()
    with Served(tmp_path) as served:
        ranker = library(events[: (stored := int(served.counter("events")))], guard=False)
        assert stored - acknowledged in (0, 3) and 200 < stored < len(events)
        assert_ranks_as(served, ranker)
        served.stop()
    assert StateFolder(tmp_path).load().model.metric == ranker.metric


@shared
@pytest.mark.parametrize(
    ("route", "body", "status", "reason"),
    [
        ("/rerank", b'{"candidates": [', 400, "not JSON"),
        ("/rerank", b'{"candidates": 7, ', 400, "not JSON"),
        ("/events", b"\xff", 400, "not JSON"),
        ("/events", b"", 400, "not JSON"),
        ("/events", b"[" * 10_000, 422, "nested too deeply"),
        ("/rerank", {"candidates": "sku-1"}, 422, "candidates"),
        ("/rerank", {"candidates": [1], "score": [1]}, 422, "score"),
        ("/rerank", {"candidates": [1], "scores": [1, 2]}, 422, "2 scores for 1"),
        ("/rerank", {"candidates": [1], "query": [1]}, 422, "length 1"),
        ("/rerank", {"candidates": list(range(1001))}, 422, "1000"),
        ("/events", 7, 422, "JSON object"),
        ("/events", ITEM | {"x": [1]}, 422, "length 1"),
        ("/events", {"type": "labeled", "x": [1], "y": 1}, 422, "labeled"),
        ("/events", [{}] * 10_001, 413, "10,000 events"),
        ("/rerank", None, 405, "Not Allowed"),
        ("/other", None, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_status_and_the_reason(served, route, body, status, reason):
    found, answer = served.ask(route, body)
    assert found == status and reason in answer["error"]


@shared
def test_in_a_batch_each_bad_event_is_named_by_its_place(served):
    before = served.counter("events")
    status, answer = served.ask(
        "/events", [ITEM, "text", ITEM | {"x": [1]}, ITEM | {"id": "<b>\n"}]
    )
    assert (status, answer["accepted"], [each["index"] for each in answer["rejected"]]) == (
        200,
        2,
        [1, 2],
    )
    assert served.counter("events") == before + 2 and "<b>" not in served.ask("/metrics")[1]


@shared
def test_a_slow_or_oversized_body_holds_up_nobody(served):
    head = "POST /events HTTP/1.1\r\nHost: local\r\nContent-Length: {}\r\n\r\n[".format
    with socket.create_connection(("127.0.0.1", served.port)) as slow:
        slow.sendall(head(100).encode())
        assert served.ask("/events", ITEM)[0] == served.ask("/health")[0] == 200
    with socket.create_connection(("127.0.0.1", served.port)) as large:
        large.sendall(head(limits.LARGEST_BODY + 1).encode())
        assert large.recv(100).startswith(b"HTTP/1.1 413")
    assert served.ask("/events", b" " * (limits.LARGEST_BODY + 1))[0] == 413


@shared
def test_a_web_page_cannot_teach_a_service_that_has_no_token(served):
    assert served.ask("/events", ITEM, Origin="https://shop.example")[0] == 403


@shared
@pytest.mark.slow
def test_node_runs_a_whole_loop(tmp_path):
    node = shutil.which("node") or lacking("node is not on the PATH")
    with Served(tmp_path) as served:
        said = subprocess.check_output([node, EXAMPLES / "client.mjs", served.url], text=True)
    before, after = map(float, re.findall(r"[\d.]+", said)[-2:])
    assert before > 8 and after < 3


@shared
def test_the_manuals_curl_session_runs(served):
    page = (EXAMPLES.parents[1] / "docs" / "search.md").read_text("utf-8")
    session = re.search(r"```sh\n(curl.*?)```", page, re.DOTALL)[1]
    command = session.replace("http://127.0.0.1:8080", served.url).replace(
        "curl", "curl -f --noproxy '*'"
    )
    assert '"order"' in subprocess.check_output(["sh", "-ec", command], text=True)


@pytest.mark.slow
def test_schemathesis_finds_no_500(tmp_path):
    with Served(tmp_path / "state", "--set=guard=false", "--set=batch_size=1") as served:
        served.ask("/events", ITEM)
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{served.url}/openapi.json",
        ]
        command += [
            "--checks=not_a_server_error,status_code_conformance,response_schema_conformance"
        ]
        run = subprocess.run(
            [*command, "-n150", "--seed=0"], cwd=tmp_path, capture_output=True, text=True
        )
        assert run.returncode == 0 and served.counter("rejected") > 100, run.stdout


def test_another_address_needs_a_token_and_a_token_is_checked(tmp_path):
    with pytest.raises(InputError, match="give a token"):
        CliRunner().invoke(app, f"serve --state {tmp_path} --host 0.0.0.0", catch_exceptions=False)
    with Served(tmp_path, env=os.environ | {"STREAMDML_TOKEN": "sesame"}) as served:
        for header, status in [
            ("", 401),
            ("Bearer wrong", 401),
            ("Bearer sésame", 401),
            ("Bearer sesame", 200),
        ]:
            assert served.ask("/events", ITEM, Authorization=header)[0] == status
        assert (served.ask("/health")[0], served.ask("/metrics")[0]) == (200, 401)
        assert "sesame" not in served.log


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gives_503_for_events_and_loses_nothing(tmp_path):
    with Served(tmp_path, *FLAGS) as served:
        usual = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        assert served.ask("/events", EVENTS[:300])[0] == 200
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (5000, usual[1]))
        for _ in range(2):
            status, answer = served.ask("/events", EVENTS[300:])
            assert (status, served.ask("/rerank", ASKED)[0]) == (503, 200)
        assert eventually(lambda: served.ask("/health")[1]["problem"]) == answer["error"]
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, usual)
        assert served.ask("/events", EVENTS[300:])[0] == 200
    with Served(tmp_path) as served:
        assert_ranks_as(served, library())


@pytest.mark.slow
def test_two_replicas_agree_and_rerank_without_their_broker(own_broker, tmp_path):
    own_broker.start()
    flags = *FLAGS, "--brokers", own_broker.address, "--topic", "searches"
    with Served(tmp_path / "a", *flags) as one, Served(tmp_path / "b", *flags) as other:
        for number, start in enumerate(range(0, len(EVENTS), 200)):
            assert (one, other)[number % 2].ask("/events", EVENTS[start : start + 200])[0] == 200
        assert one.ask("/events", {"type": "click"})[0] == 422
        ranker = library()
        for replica in (one, other):
            wanted = ranker.score(**ASKED).tolist()
            eventually(lambda: replica.ask("/rerank", ASKED)[1]["scores"] == wanted)  # noqa: B023
            assert replica.ask("/health")[0] == 200
        own_broker.kill()
        assert one.ask("/events", ITEM)[0] == other.ask("/events", ITEM)[0] == 503
        assert_ranks_as(one, ranker)
        one.stop()
        with Served(tmp_path / "a", *flags) as again:
            assert_ranks_as(again, ranker)
        own_broker.start()
        eventually(lambda: other.ask("/events", ITEM)[0] == 200)


@pytest.mark.parametrize(
    ("name", "records"),
    [
        (
            "ubi",
            [
                {"query_id": "q", "user_query": "tea", "query_response_hit_ids": ["a", "b"]},
                {
                    "query_id": "q",
                    "action_name": "click",
                    "event_attributes": {"object": {"object_id": "b"}},
                },
                {"query_id": "q", "action_name": "page_exit"},
            ],
        ),
        (
            "metarank",
            [
                {
                    "event": "ranking",
                    "id": "q",
                    "items": [{"id": "a"}, {"id": "b"}],
                    "fields": [{"name": "query", "value": "tea"}],
                },
                {"event": "interaction", "type": "click", "ranking": "q", "item": "b"},
                {"event": "item", "item": "a"},
            ],
        ),
    ],
)
def test_the_example_maps(name, records):
    decode = Decoder((EXAMPLES / f"{name}.jmespath").read_text()).decode
    page, click, other = (decode(json.dumps(record).encode()) for record in records)
    assert (page.id, page.results, page.query_key) == ("q", ["a", "b"], "tea")
    assert (click.impression, click.item, click.weight, other) == ("q", "b", 1, ())
