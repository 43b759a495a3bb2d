"""Addresses, names and client options, checked before anything connects."""

import difflib
import os
import re
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from streamdml.errors import InputError, brief
from streamdml.kafka.login import OAUTH_OPTIONS

Brokers = str | Sequence[str]
Options = Mapping[str, Any]

_PREFIX = "STREAMDML_KAFKA_"
_DEFAULTS = (
    KafkaAdminClient.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
) | dict.fromkeys(OAUTH_OPTIONS)
# The guarantees rest on these.
_RESERVED = {
    *("acks", "allow_auto_create_topics", "auto_offset_reset", "bootstrap_servers"),
    *("enable_auto_commit", "enable_idempotence", "group_id", "group_instance_id", "kafka_client"),
    *("key_deserializer", "key_serializer", "value_deserializer", "value_serializer"),
    *("partition_assignment_strategy", "retries", "transactional_id"),
}
_SECRETS = {"sasl_plain_password", "ssl_password", "proxy_url", "socks5_proxy"}
_SECRETS |= {"sasl_oauth_client_secret"}
_FILES = {"ssl_cafile", "ssl_certfile", "ssl_keyfile"}
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "compression_type": ("gzip", "lz4", "snappy", "zstd"),
    "isolation_level": ("read_committed", "read_uncommitted"),
}
_MAY_BE_ZERO = {"batch_size", "fetch_max_wait_ms", "fetch_min_bytes", "linger_ms"}
_TEXTS = {
    *_SECRETS,
    *_CHOICES,
    *OAUTH_OPTIONS,
    "sasl_mechanism",
    "sasl_plain_username",
    "client_id",
}


class _Secret(str):
    """A string whose `repr` is masked, as kafka-python logs its options at debug level."""

    def __repr__(self) -> str:
        return "'***'"


def checked_brokers(brokers: Brokers) -> list[str]:
    listed = brokers.split(",") if isinstance(brokers, str) else list(brokers)
    for address in listed or [""]:
        if "@" in str(address):
            raise InputError("a broker is HOST:PORT: credentials go in the Kafka options")
        found = re.fullmatch(r"\s*(\w+://)?([\w.-]+|\[[\w:.%]+\])(:(\d{1,5}))?\s*", str(address))
        if not found or not 0 < int(found[4] or 9092) < 65536:
            raise InputError(f"a broker is HOST:PORT, such as localhost:9092, not {brief(address)}")
    return [address.strip() for address in listed]


def checked_topic(topic: Any) -> str:
    if not (isinstance(topic, str) and re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic)):
        raise InputError(
            f"{brief(topic)} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'"
        )
    return topic


def checked_name(name: Any, role: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) < 250):
        raise InputError(f"the {role} must be 1 to 249 printable characters, not {brief(name)}")
    return name


def read_options(path: Path | None) -> dict[str, Any]:
    try:
        return {} if path is None else tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        # Only the place: the parser's message can quote part of a password.
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(
            f"{path}{f', line {line[1]}' if line else ''}: expected TOML in UTF-8, with lines "
            'such as security_protocol = "SASL_SSL"'
        ) from None


def checked_options(given: Options | None) -> dict[str, Any]:
    """Return kafka-python's options, from the environment and then from `given`."""
    merged = _from_environment() | dict(given or {})
    options = {name: _checked(name, value) for name, value in merged.items() if value is not None}
    protocol = options.get("security_protocol", "PLAINTEXT")
    for name in options:
        layer = name.split("_")[0].upper()
        if layer in ("SSL", "SASL") and layer not in protocol:
            raise InputError(f"{name} is set, but security_protocol {protocol} does not use it")
    if "SASL" in protocol:
        needed = ["sasl_mechanism"]
        if options.get("sasl_mechanism", "").startswith(("PLAIN", "SCRAM")):
            needed += ["sasl_plain_username", "sasl_plain_password"]
        for name in needed:
            if name not in options:
                raise InputError(f"{protocol} needs {name}, or {_PREFIX}{name.upper()}")
    return options


def _from_environment() -> dict[str, Any]:
    options: dict[str, Any] = {}
    for variable, text in os.environ.items():
        if not (variable.startswith(_PREFIX) and text):
            continue
        name = variable.removeprefix(_PREFIX).lower()
        if name not in _DEFAULTS:
            # No error: Kubernetes sets such variables for a service called streamdml-kafka.
            warnings.warn(f"{variable} names no Kafka option, and is ignored", stacklevel=1)
        elif isinstance(_DEFAULTS[name], bool):
            options[name] = {"true": True, "false": False}.get(text.lower(), text)
        else:
            options[name] = int(text) if _is_number(name) and text.isdecimal() else text
    return options


def _is_number(name: str) -> bool:
    return type(_DEFAULTS[name]) in (int, float) or name.endswith("_bytes")


def _checked(name: str, value: Any) -> Any:
    """Return a checked option. No message shows the value, which may be a misnamed secret."""
    if name not in _DEFAULTS:
        near = difflib.get_close_matches(str(name), _DEFAULTS.keys() - _RESERVED, 1)
        hint = f"did you mean {near[0]}?" if near else "they are kafka-python's, as in ssl_cafile"
        raise InputError(f"there is no Kafka option {brief(name)}: {hint}")
    if name in _RESERVED:
        raise InputError(f"the Kafka option {name} is set by streamdml")
    if name in ("ssl_ciphers", "ssl_crlfile"):
        raise InputError(f"kafka-python does not apply {name}: pass an ssl_context from Python")
    expected = None
    if isinstance(_DEFAULTS[name], bool):
        expected = None if isinstance(value, bool) else "true or false"
    elif _is_number(name):
        least = 0 if name in _MAY_BE_ZERO else 1
        fits = type(value) is int and least <= value < 2**31
        expected = None if fits else f"a whole number, from {least} to {2**31 - 1:,}"
    elif name in _FILES:
        is_file = isinstance(value, str | os.PathLike) and os.access(value, os.R_OK)
        expected = None if is_file else "the path of a file that can be read"
    elif name in _CHOICES and value not in _CHOICES[name]:
        expected = f"one of {', '.join(_CHOICES[name])}"
    elif name in _TEXTS and not isinstance(value, str):
        expected = "text, in quotes"
    if expected:
        raise InputError(f"the Kafka option {name} must be {expected}")
    return _Secret(value) if name in _SECRETS else value
