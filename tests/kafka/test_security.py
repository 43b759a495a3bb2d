"""TLS, SASL and permissions."""

import json
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from kafka import admin as kafka_admin
from kafka.errors import KafkaConnectionError

from streamdml import InputError, StreamError
from streamdml.kafka import MetricSubscriber, produce
from streamdml.kafka.login import require_token, with_login
from tests.helpers import mixed_events, taught
from tests.kafka.broker import eventually, free_port
from tests.kafka.runs import PASSWORD, Job, finished
from tests.kafka.services import TokenEndpoint
from tests.kafka.teams import Team

pytestmark = pytest.mark.slow

EVENTS = mixed_events(70)


@pytest.fixture(scope="module")
def client(broker, certificates):
    with broker.admin() as admin:
        mechanism = kafka_admin.ScramMechanism.SCRAM_SHA_512
        login = kafka_admin.UserScramCredentialUpsertion("alice", mechanism, PASSWORD)
        admin.alter_user_scram_credentials([login])

    def arguments(protocol, listener=None, **changes):
        options = {"security_protocol": protocol}
        if "SASL" in protocol:
            options |= {"sasl_mechanism": "PLAIN", "sasl_plain_username": "alice"}
            options |= {"sasl_plain_password": PASSWORD}
        if "SSL" in protocol:
            options |= {"ssl_cafile": "ca.pem"}
        if protocol == "SSL":
            options |= {"ssl_certfile": "client.pem"}
        options |= changes
        files = {n: str(certificates / v) for n, v in options.items() if v and n.endswith("file")}
        return {"brokers": broker.listeners[listener or protocol], "kafka_options": options | files}

    return arguments


@pytest.mark.parametrize(
    ("protocol", "changes"),
    [
        ("SSL", {}),
        ("SASL_PLAINTEXT", {}),
        ("SASL_SSL", {}),
        ("SASL_SSL", {"sasl_mechanism": "SCRAM-SHA-512"}),
    ],
)
def test_the_whole_way_with_no_secret_in_the_debug_log(job, client, caplog, protocol, changes):
    caplog.set_level("DEBUG")
    secured = client(protocol, **changes)
    produce(map(json.loads, EVENTS), topic=job.topic, **secured)
    job.run(publish=job.published, **secured)
    with MetricSubscriber(topic=job.published, **secured) as subscriber:
        assert subscriber.wait(60) == taught(EVENTS)
    assert any(record.name.startswith("kafka") for record in caplog.records)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("protocol", "changes", "message"),
    [
        ("SASL_SSL", {"sasl_plain_password": "wrong"}, "refused the credentials of alice"),
        (
            "SASL_PLAINTEXT",
            {"sasl_plain_password": "wrong", "sasl_mechanism": "SCRAM-SHA-512"},
            "refused the credentials of alice",
        ),
        ("SASL_SSL", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer"),
        ("SASL_SSL", {"ssl_cafile": "other-ca.pem"}, "certificate verify failed"),
        ("SSL", {"ssl_certfile": None}, "TLS handshake"),
        ("SSL", {"ssl_certfile": "ca.pem"}, "ssl_keyfile"),
        ("PLAINTEXT", {"listener": "SASL_PLAINTEXT"}, "has not logged in"),
        ("PLAINTEXT", {"listener": "SSL"}, "answers in TLS"),
        ("SASL_PLAINTEXT", {"listener": "PLAINTEXT"}, "does not use SASL"),
        ("SASL_SSL", {"sasl_plain_username": "guest"}, "not allowed"),
    ],
)
def test_a_refusal_names_its_cause(job, client, protocol, changes, message):
    secured = client(protocol, **changes)
    with pytest.raises(StreamError, match=message), job.running(**secured) as result:
        result.result(30)
    with pytest.raises(StreamError, match=message):
        produce(map(json.loads, EVENTS), topic=job.topic, **secured)
    subscriber = MetricSubscriber(topic=job.published, **secured)
    with subscriber, pytest.raises(StreamError, match=message):
        subscriber.wait(30)


def test_secrets_come_from_a_file_or_the_environment(job, client):
    job.create(EVENTS)
    secured = client("SASL_SSL", sasl_plain_password=None)
    config = job.folder / "kafka.toml"
    lines = [f"{n} = {json.dumps(v)}\n" for n, v in secured["kafka_options"].items() if v]
    flags = ["--brokers", secured["brokers"], "--kafka-config", config, "--until-idle", 0]

    config.write_text("".join(lines))
    env = os.environ | {"STREAMDML_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD}
    summary, log = finished(job.start(*flags, "--verbose", env=env))
    assert summary["events"] == 70
    assert PASSWORD not in log

    config.write_text("".join(lines) + 'sasl_plain_password = "hunter2"')
    _, log = finished(job.start(*flags, "--state", job.folder / "new"), 1)
    refusal = f"error: Kafka at {secured['brokers']} refused the credentials of alice"
    assert log.splitlines() == [refusal]


def test_the_permissions_that_the_docs_list_are_enough(job, client):
    job.create([*EVENTS, b""])
    job.broker.topic(1, job.published, {"cleanup.policy": "compact"})
    letters = job.broker.topic()
    rights = [("TOPIC", job.topic, "READ"), ("GROUP", job.group, "READ")]
    rights += [("TOPIC", job.published, "READ"), ("TOPIC", job.published, "WRITE")]
    rights += [("TOPIC", letters, "WRITE")]
    with job.broker.admin() as admin:
        for kind, name, operation in rights:
            resource = kafka_admin.ResourcePattern(kafka_admin.ResourceType[kind], name)
            grant = kafka_admin.ACLOperation[operation], kafka_admin.ACLPermissionType.ALLOW
            admin.create_acls([kafka_admin.ACL("User:guest", "*", *grant, resource)])
    guest = client("SASL_SSL", sasl_plain_username="guest")
    assert job.run(publish=job.published, dead_letter_topic=letters, **guest)["events"] == 70
    eventually(lambda: job.broker.committed(job.group) == 71)
    assert len(job.broker.read(letters)) == len(job.broker.read(job.published)) == 1


def test_oauthbearer_by_client_credentials(job, broker, caplog):
    caplog.set_level("DEBUG")
    with TokenEndpoint() as endpoint:
        options = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}
        options |= {"sasl_oauth_token_url": endpoint.url, "sasl_oauth_client_id": "alice"}
        secured = {"brokers": broker.listeners["SASL_PLAINTEXT"], "kafka_options": options}
        with pytest.raises(InputError, match="needs sasl_oauth_client_secret"):
            job.run(**secured)
        options["sasl_oauth_client_secret"] = "wrong"
        with pytest.raises(StreamError, match="no token for these credentials: HTTP 401"):
            job.run(**secured)
        options["sasl_oauth_client_secret"] = PASSWORD
        job.create(EVENTS)
        assert job.run(**secured)["events"] == 70
    assert PASSWORD not in caplog.text and endpoint.token not in caplog.text


def oauth(endpoint):
    options = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}
    options |= {"sasl_oauth_token_url": endpoint.url, "sasl_oauth_client_id": "alice"}
    return options | {"sasl_oauth_client_secret": PASSWORD}


@pytest.mark.parametrize("kind", ["job", "team"])
def test_a_token_endpoint_that_is_away_at_the_start_is_waited_for(broker, kind, request, caplog):
    job, endpoint = request.getfixturevalue(kind), TokenEndpoint()
    job.create(EVENTS)
    secured = {"brokers": broker.listeners["SASL_PLAINTEXT"], "kafka_options": oauth(endpoint)}
    with job.running(until_idle=0, **secured) as result:
        eventually(lambda: "cannot reach the token endpoint" in caplog.text)
        with endpoint:
            assert result.result(60)["events"] == 70


@pytest.mark.parametrize("kind", [Job, Team])
def test_an_outage_at_a_later_login_is_waited_out(own_broker, broker, kind, tmp_path, caplog):
    secured = f"127.0.0.1:{free_port()}"
    own_broker.settings = {n: v for n, v in broker.settings.items() if "sasl_plaintext" in n} | {
        "listeners": f"PLAINTEXT://{own_broker.address},SASL_PLAINTEXT://{secured}",
        "listener.security.protocol.map": broker.settings["listener.security.protocol.map"],
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "connections.max.reauth.ms": 2000,
    }
    own_broker.start()
    job = kind(own_broker, tmp_path)
    job.create(EVENTS[:30])
    own_broker.topic(1, job.published, {"cleanup.policy": "compact"})
    with TokenEndpoint() as endpoint:
        endpoint.life = 1
        options = {"brokers": secured, "kafka_options": oauth(endpoint), "publish": job.published}
        with job.running(**options) as result:
            eventually(lambda: own_broker.read(job.published))
            endpoint.status = 503
            eventually(lambda: result.done() or "HTTP 503; retrying" in caplog.text, 180)
            job.send(EVENTS[30:])
            endpoint.status = 200
            eventually(lambda: result.done() or own_broker.committed(job.group) == 70, 180)
    assert result.result()["events"] == 70


@pytest.mark.parametrize(
    ("status", "at_first", "later"),
    [
        (401, StreamError, StreamError),
        (404, StreamError, KafkaConnectionError),
        (429, KafkaConnectionError, KafkaConnectionError),
        (503, KafkaConnectionError, KafkaConnectionError),
    ],
)
def test_which_answers_of_a_token_endpoint_are_retried(status, at_first, later):
    with TokenEndpoint() as endpoint:
        endpoint.life = 0
        options, endpoint.status = with_login(oauth(endpoint)), status
        with pytest.raises(later, match=str(status)):
            require_token(options)
        with pytest.raises(at_first, match=str(status)):
            require_token(with_login(oauth(endpoint)))


def test_the_outage_of_a_users_own_token_provider_is_retried():
    provider = SimpleNamespace(token=Mock(side_effect=ConnectionError("it is away")))
    options = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": provider}
    with pytest.raises(KafkaConnectionError, match="it is away"):
        require_token(with_login(options))


def test_msk_iam_fails_at_once_with_the_cause(job, client, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for variables, message in [
        ([], "needs a region"),
        (["AWS_DEFAULT_REGION"], "needs AWS credentials"),
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "does not offer the sasl_mechanism"),
    ]:
        for name in variables:
            monkeypatch.setenv(name, "test")
        with pytest.raises((InputError, StreamError), match=message):
            job.run(**client("SASL_SSL", sasl_mechanism="AWS_MSK_IAM"))
