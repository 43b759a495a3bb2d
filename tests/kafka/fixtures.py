import os
import shutil

import pytest
import trustme

from tests.kafka.broker import Broker, ToolMissing, free_port
from tests.kafka.runs import PASSWORD, Job
from tests.kafka.teams import Team


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    for name in ("broker", "client"):
        issued = authority.issue_cert("127.0.0.1", common_name=name, key_type=trustme.KeyType.RSA)
        (folder / f"{name}.pem").write_bytes(_pkcs8(issued) + issued.cert_chain_pems[0].bytes())
    return folder


def _pkcs8(issued):
    """The only form of PEM key that Kafka reads."""
    from cryptography.hazmat.primitives import serialization as forms

    key = forms.load_pem_private_key(issued.private_key_pem.bytes(), None)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


@pytest.fixture(scope="session")
def broker(tmp_path_factory, certificates):
    """Default limits, with a listener for each protocol. The user `guest` starts with no rights."""
    broker = Broker(tmp_path_factory.mktemp("broker"))
    broker.listeners = {"PLAINTEXT": broker.address}
    for protocol in ("SSL", "SASL_PLAINTEXT", "SASL_SSL"):
        broker.listeners[protocol] = f"127.0.0.1:{free_port()}"
    login = "org.apache.kafka.common.security.{} required{};".format
    users = f' user_alice="{PASSWORD}" user_guest="{PASSWORD}"'
    broker.settings = {
        "listeners": ",".join(f"{name}://{where}" for name, where in broker.listeners.items()),
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,"
        + ",".join(f"{name}:{name}" for name in broker.listeners),
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
        "log.cleaner.backoff.ms": 200,
        "group.min.session.timeout.ms": 1000,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:alice;User:client",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/,DEFAULT",
    }
    for prefix in ("listener.name.sasl_plaintext", "listener.name.sasl_ssl"):
        broker.settings |= {
            f"{prefix}.plain.sasl.jaas.config": login("plain.PlainLoginModule", users),
            f"{prefix}.scram-sha-512.sasl.jaas.config": login("scram.ScramLoginModule", ""),
            # With no validator named, it takes tokens that are not signed.
            f"{prefix}.oauthbearer.sasl.jaas.config": login(
                "oauthbearer.OAuthBearerLoginModule", ' unsecuredLoginStringClaim_sub="broker"'
            ),
        }
    try:
        broker.start()
        yield broker
    except ToolMissing as error:
        lacking(str(error))
    finally:
        broker.kill()


@pytest.fixture
def own_broker(broker, tmp_path):
    """One that a test may stop. It is not yet started."""
    own = Broker(tmp_path / "broker")
    yield own
    own.kill()


@pytest.fixture
def job(broker, tmp_path, caplog):
    caplog.set_level("INFO", "streamdml")
    job = Job(broker, tmp_path)
    yield job
    job.end_processes()


@pytest.fixture
def team(broker, tmp_path, caplog):
    caplog.set_level("INFO", "streamdml")
    team = Team(broker, tmp_path)
    yield team
    team.end_processes()


@pytest.fixture
def kcat():
    return shutil.which("kcat") or lacking("kcat is not on the PATH")
