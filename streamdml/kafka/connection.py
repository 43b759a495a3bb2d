"""Making kafka-python's clients, and saying why when that fails."""

import logging
import re
import ssl
from collections.abc import Mapping, Sequence
from typing import Any

from kafka import errors
from kafka.net import KafkaNetClient
from kafka.protocol.metadata import MetadataRequest

from streamdml.errors import StreamError
from streamdml.kafka.trouble import Unavailable, attempting, describe

_CONNECT_MS = 5_000
_DEFAULTS = {
    "client_id": "streamdml",
    "bootstrap_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 2_000,
    "metrics_enabled": False,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}
# At debug level these log every byte that is sent, a password included.
_WIRE_LOGS = ("kafka.net.connection", "kafka.net.transport", "kafka.protocol.parser")


def connect(kind: Any, brokers: Sequence[str], options: Mapping[str, Any]) -> Any:
    """Return a consumer, producer or admin client, with those of `options` that it knows."""
    config = {**_DEFAULTS, **options, "bootstrap_servers": list(brokers)}
    if "SASL" in config.get("security_protocol", ""):
        for name in _WIRE_LOGS:
            logging.getLogger(name).addFilter(_is_above_debug)
    _probe(config)
    networks = []

    def network(**settings: Any) -> Any:
        networks.append(KafkaNetClient(**settings))
        # The option of this name never gets there, and a mistyped topic would be created.
        networks[-1].cluster.config["allow_auto_create_topics"] = False
        return networks[-1]

    known = {name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG}
    try:
        with attempting(f"connect to Kafka at {','.join(brokers)}"):
            return kind(**known, kafka_client=network)
    except BaseException as error:
        for left in networks:  # A constructor that fails leaves its thread running.
            left.close()
        if isinstance(error, AssertionError | TypeError | ValueError):
            raise StreamError(f"kafka-python refuses these options: {error}") from error
        raise


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _probe(config: dict[str, Any]) -> None:
    """Find out why no broker can be used. The clients only ever report a timeout."""
    causes = []
    for address in config["bootstrap_servers"]:
        connected, error = _try_broker(address, config)
        if error is None:
            return
        if connected and "SASL" not in config.get("security_protocol", ""):
            # Once may be a broker that is shutting down.
            connected, error = _try_broker(address, config)
            if error is None:
                return
            if connected and isinstance(error, errors.KafkaConnectionError):
                raise StreamError(
                    f"Kafka at {address} hangs up on a client that has not logged in: set "
                    "security_protocol, sasl_mechanism and credentials"
                )
        if refusal := _refusal(error, config):
            raise StreamError(f"Kafka at {address} {refusal}")
        causes.append(f"{address} ({_cause(error)})")
    raise Unavailable(f"no Kafka broker answers at {' or '.join(causes)}")


def _try_broker(address: str, config: dict[str, Any]) -> tuple[bool, Exception | None]:
    """Connect and ask one question. Return whether the first worked, and any error."""
    client = KafkaNetClient(**config | {"bootstrap_servers": address})
    manager, connected = client._manager, False

    async def ask() -> None:
        nonlocal connected
        node = client.cluster.bootstrap_brokers()[0].node_id
        connection = manager.get_connection(node, _CONNECT_MS, refresh_metadata_on_err=False)
        _keep_final_bytes(connection)
        await manager.wait_for(connection.init_future, _CONNECT_MS)
        connected = True
        await connection.send_request(MetadataRequest(topics=[]), request_timeout_ms=_CONNECT_MS)

    try:
        manager.run(ask)
    except Exception as error:
        return connected, error
    finally:
        client.close()
    return True, None


def _keep_final_bytes(connection: Any) -> None:
    """kafka-python drops bytes that come together with the end of a stream, as a refusal does."""
    connection_made = connection.connection_made

    def patch(transport: Any) -> None:
        receive = transport._sock_recv

        def bytes_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error

        transport._sock_recv = bytes_first
        connection_made(transport)

    connection.connection_made = patch


def _refusal(error: Exception, config: dict[str, Any]) -> str | None:
    """Say what is wrong, if trying again cannot help."""
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return f"refused the credentials of {config.get('sasl_plain_username', 'this client')}"
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"does not offer the sasl_mechanism {config['sasl_mechanism']}"
    if isinstance(error, errors.IllegalSaslStateError):
        return "does not use SASL there: check the port and security_protocol"
    if isinstance(error, errors.InvalidReceiveError):
        return "answers in TLS, or is not Kafka: check the port and security_protocol"
    if found := re.search(r"\[SSL: \w*(?:CERTIFICATE|UNKNOWN_CA)\w*\] (.*?) \(_ssl", str(error)):
        return f"failed the TLS handshake: {found[1]}"
    if isinstance(error, ssl.SSLError):
        return "cannot be tried: ssl_cafile, ssl_certfile, ssl_keyfile or ssl_password is wrong"
    return None if isinstance(error, errors.KafkaError | OSError) else f"cannot be tried: {error}"


def _cause(error: Exception) -> str:
    text = describe(error)
    if text.startswith("Handshake failed"):
        return "it hung up on TLS: is security_protocol right?"
    return text
