"""What is refused before anything connects."""

import pytest

from streamdml import InputError, OnlineITML
from streamdml.kafka import consume
from streamdml.kafka.settings import checked_options, read_options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"brokers": ""}, "HOST:PORT"),
        ({"brokers": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"brokers": "me:hunter2@127.0.0.1:1"}, "credentials go in"),
        ({"topics": []}, "at least one topic"),
        ({"topics": "a b"}, "cannot name a topic"),
        ({"group": ""}, "group"),
        ({"publish": "events"}, "own topic"),
        ({"dead_letter_topic": "a", "dead_letter_file": "b"}, "not to both"),
        ({"dead_letter_file": "no/such/folder"}, "no folder"),
        ({"checkpoint_every": -1}, "checkpoint_every"),
        ({"until_idle": float("nan")}, "until_idle"),
        ({"name": "shoes"}, "no topic to publish"),
        ({"kafka_options": {"max_poll_records": 0}}, "from 1 to"),
        ({"monitor": "loud"}, "PORT"),
        ({"kafka_options": {"sasl.mechanism": "PLAIN"}}, "did you mean sasl_mechanism"),
        ({"kafka_options": {"enable_auto_commit": True}}, "set by streamdml"),
        ({"kafka_options": {"sasl_plain_password": "hunter2"}}, "PLAINTEXT does not use it"),
        ({"kafka_options": {"security_protocol": "SASL_SSL"}}, "needs sasl_mechanism"),
        ({"kafka_options": {"session_timeout_ms": "hunter2"}}, "whole number"),
        ({"kafka_options": {"ssl_cafile": "missing.pem"}}, "file that can be read"),
    ],
)
def test_a_wrong_argument(tmp_path, arguments, message):
    usual = {"brokers": "127.0.0.1:1", "topics": "events", "group": "g", "state": tmp_path}
    with pytest.raises(InputError, match=message) as refusal:
        consume(OnlineITML(), **usual | arguments)
    assert "hunter2" not in str(refusal.value)


def test_options_from_the_environment_get_their_types_and_yield_to_those_given(monkeypatch):
    for name, value in {"CHECK_CRCS": "False", "LINGER_MS": "7", "CLIENT_ID": "12"}.items():
        monkeypatch.setenv(f"STREAMDML_KAFKA_{name}", value)
    assert checked_options(None) == {"check_crcs": False, "linger_ms": 7, "client_id": "12"}
    assert checked_options({"linger_ms": 9})["linger_ms"] == 9


def test_a_faulty_options_file_is_reported_by_line_and_never_quoted(tmp_path):
    (tmp_path / "kafka.toml").write_text('client_id = "a"\nsasl_plain_password = hunter2\n')
    with pytest.raises(InputError, match="line 2: expected TOML") as refusal:
        read_options(tmp_path / "kafka.toml")
    assert "hunter2" not in str(refusal.value)
