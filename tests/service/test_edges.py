"""What real clients send to the service, and clients that send nothing."""

import contextlib
import json
import resource
import shutil
import socket
import subprocess
from pathlib import Path

import jsonschema
import pytest

from tests.kafka.fixtures import lacking
from tests.service.running import Served

ITEM = {"type": "item", "id": "new", "x": [1, 2]}
pytestmark = pytest.mark.xdist_group("service")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    def with_few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with Served(tmp_path_factory.mktemp("state"), preexec_fn=with_few_files) as served:
        yield served


def test_a_client_that_offers_http2_is_understood(served):
    curl = shutil.which("curl") or lacking("curl is not on the PATH")
    command = [curl, "-sf", "--noproxy", "*", "--http2", f"{served.url}/events"]
    assert json.loads(subprocess.check_output([*command, "-d", json.dumps(ITEM)]))["accepted"] == 1
    assert "upgrade" not in served.log


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_events_may_come_as_json_lines(served, start, end):
    body = start + end.join([json.dumps(ITEM), '{"type": ', json.dumps(ITEM)]) + end
    status, answer = served.ask("/events", body.encode())
    assert (status, answer["accepted"], answer["rejected"][0]["index"]) == (200, 2, 1)


def test_null_scores_are_no_scores(served):
    answer = served.ask("/rerank", {"candidates": ["a", "b"], "scores": [None, None]})
    assert (answer[0], answer[1]["order"]) == (200, [0, 1])


@pytest.mark.slow
def test_connections_that_never_finish_their_headers_block_nobody_and_are_closed(served):
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", served.port), 60))
            slow.sendall(b"POST /events HTTP/1.1\r\nHost: ")
        assert served.ask("/health")[0] == served.ask("/events", ITEM)[0] == 200
        assert slow.recv(1) == b""
    assert len(served.log) < 1000


def test_the_openapi_document_agrees_with_the_events_schema(served):
    document = served.ask("/openapi.json")[1]
    body = document["paths"]["/events"]["post"]["requestBody"]["content"]["application/json"]
    validator = jsonschema.Draft202012Validator(
        body["schema"] | {"components": document["components"]}
    )
    lines = (Path(__file__).parents[1] / "vectors" / "events.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if isinstance(case["event"], dict)]
    for case in cases:
        is_taken = case["event"].get("type") in ("item", "impression", "click", "rating", "forget")
        assert validator.is_valid(case["event"]) == (case["valid"] and is_taken), case
    assert len(cases) > 40
