"""Making kafka-python's clients, and saying why when that fails."""

import logging
import re
import ssl
from collections.abc import Mapping, Sequence
from typing import Any

from kafka import errors

from streamdml.errors import StreamError
from streamdml.kafka.errors import Unavailable, attempting, describe
from streamdml.kafka.internals import WIRE_LOGS, new_client, try_broker
from streamdml.kafka.login import require_token

_DEFAULTS = {
    "client_id": "streamdml",
    "bootstrap_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 2_000,
    "metrics_enabled": False,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}


def connect(kind: Any, brokers: Sequence[str], options: Mapping[str, Any]) -> Any:
    """Return a consumer, producer or admin client, with those of `options` that it knows."""
    config = {**_DEFAULTS, **options, "bootstrap_servers": list(brokers)}
    if "SASL" in config.get("security_protocol", ""):
        for name in WIRE_LOGS:
            logging.getLogger(name).addFilter(_is_above_debug)
    with attempting("log in to Kafka"):
        require_token(config)
    _probe(config)
    known = {name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG}
    try:
        with attempting(f"connect to Kafka at {','.join(brokers)}"):
            return new_client(kind, known)
    except (AssertionError, TypeError, ValueError) as error:
        raise StreamError(f"kafka-python refuses these options: {error}") from error


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _probe(config: dict[str, Any]) -> None:
    """Find out why no broker can be used. The clients only ever report a timeout."""
    causes = []
    for address in config["bootstrap_servers"]:
        connected, error = try_broker(address, config)
        if error is None:
            return
        if connected and "SASL" not in config.get("security_protocol", ""):
            # Once may be a broker that is shutting down.
            connected, error = try_broker(address, config)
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


def _refusal(error: Exception, config: dict[str, Any]) -> str | None:
    """Return what is wrong if a retry cannot help, and otherwise None."""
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
