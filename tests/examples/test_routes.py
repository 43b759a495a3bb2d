import contextlib

import pytest
from comparison import Comparison
from routes import make_app

from tests.examples.helpers import embed_words

CLICK = {"query": "tea", "shown": [0, 1, 2], "position": 1}


pytestmark = pytest.mark.xdist_group("page")


@pytest.fixture(scope="module")
def client():
    with contextlib.closing(Comparison(["tea", "green tea", "coffee"], embed_words)) as comparison:
        yield make_app(comparison).test_client()


def clicks(client):
    return client.post("/search", json={"query": "tea"}).json["clicks"]


def test_a_good_click_counts(client):
    before = clicks(client)
    assert client.post("/click", json=CLICK).status_code == 200
    assert clicks(client) == before + 1


@pytest.mark.parametrize(
    ("sent", "status", "message"),
    [
        ({"json": CLICK | {"query": " "}}, 400, "type something"),
        ({"json": CLICK | {"query": 1}}, 400, "query"),
        ({"json": CLICK | {"query": "a" * 501}}, 400, "500"),
        ({"json": CLICK | {"query": "a" * 20_000}}, 413, "exceeds"),
        ({"json": CLICK | {"shown": []}}, 400, "shown"),
        ({"json": CLICK | {"shown": [0, 3]}}, 400, "from 0 to 2"),
        ({"json": CLICK | {"position": 3}}, 400, "position"),
        ({"json": CLICK | {"position": -1}}, 400, "position"),
        ({"json": {"query": "tea"}}, 400, "missing"),
        ({"data": "{", "content_type": "application/json"}, 400, "truncated"),
        ({"data": b'{"query": "\xff"}', "content_type": "application/json"}, 400, "UTF-8"),
        ({"data": CLICK}, 415, "send JSON"),
        ({"json": CLICK, "headers": {"Host": "shop.example"}}, 400, "not trusted"),
    ],
)
def test_a_bad_request_gets_a_message_and_teaches_nothing(client, sent, status, message):
    before, response = clicks(client), client.post("/click", **sent)
    assert response.status_code == status
    assert message in response.json["error"]
    assert clicks(client) == before


def test_a_service_that_has_died_is_named_until_a_reset():
    with contextlib.closing(Comparison(["tea", "coffee"], embed_words)) as comparison:
        client = make_app(comparison).test_client()
        comparison._service._process.kill()
        comparison._service._process.wait()
        assert "service is away" in client.post("/search", json={"query": "tea"}).json["error"]
        assert client.post("/reset", json={"query": "tea"}).status_code == 200
