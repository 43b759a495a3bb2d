"""Starting the service: its address, its token, its state, and the HTTP server."""

import gc
import ipaddress
import logging
import os
import socket
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from streamdml.base.model.protocol import Scorer, Servable, name_of
from streamdml.base.model.report import RunSummary
from streamdml.errors import InputError, brief
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.lone import Consumer
from streamdml.kafka.plan import Plan
from streamdml.kafka.settings import Options, checked_topic
from streamdml.service.catalogue import CatalogueTopic
from streamdml.service.http import Server
from streamdml.service.ingest import Ingester
from streamdml.service.local import LocalIngester
from streamdml.service.messages import openapi
from streamdml.service.replica import TopicIngester
from streamdml.service.routes import Routes
from streamdml.stream.catalog import make_model
from streamdml.stream.checkpoint import Checkpoint, checked_seconds
from streamdml.stream.dead_letters import DEFAULT_FILE
from streamdml.stream.decoder import Decoder
from streamdml.stream.folder import StateFolder, resume
from streamdml.stream.options import Asked

_log = logging.getLogger("streamdml")

TOKEN_VARIABLE = "STREAMDML_TOKEN"
# A rerank gives up the GIL in each NumPy call, and by default would wait 5 ms to get it back.
_SWITCH_SECONDS = 0.0002
_WRITER = {"linger_ms": 0, "max_block_ms": 5_000}


class Topic(NamedTuple):
    """The topic that a replica writes to and follows."""

    brokers: str
    name: str
    skip_lost: bool
    options: Options


def read_token(file: Path | None) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE) if file is None else file.read_text("latin-1")
    if token is not None and not (token.isascii() and len(token.split()) == 1):
        raise InputError(f"{file or TOKEN_VARIABLE} must hold a token: ASCII, with no space in it")
    return token and token.strip()


def listening(host: str, port: int, *, is_guarded: bool) -> socket.socket:
    """Bind an address. One that other machines can reach needs a token, or a waiver."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (is_guarded or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"on {brief(host)} anyone could rank and teach: give a token, by --token-file or "
                f"{TOKEN_VARIABLE}, or waive that with --no-token"
            )
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {brief(host)}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    state: Path,
    options: Mapping[str, Any],
    decoder: Decoder,
    topic: Topic | None,
    checkpoint_every: float,
    listener: socket.socket,
    token: str | None,
    stop: threading.Event,
) -> RunSummary:
    """Answer requests until `stop` is set. `options` override those of the state."""
    checked_seconds(checkpoint_every, "checkpoint_every")
    with StateFolder(state) as folder:
        checkpoint, scorer = _resumed(folder, options)
        checkpoint.require_map("requests" if topic is None else "topics", decoder.setting, folder)
        if topic is None:
            ingester: Ingester = LocalIngester(folder, checkpoint, decoder, checkpoint_every)
        else:
            ingester = _replica(folder, checkpoint, decoder, topic, checkpoint_every)
        document = openapi(has_token=token is not None, is_mapped=decoder.setting is not None)
        app = Routes(scorer, ingester, token, document).app()
        gc.freeze()  # A full collection would walk every item, and hold up a rerank.
        sys.setswitchinterval(_SWITCH_SECONDS)
        with ingester.running(stop.set):
            host, port = listener.getsockname()[:2]
            _log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
            Server(app, stop).run([listener])
    return checkpoint.summary()


def _resumed(folder: StateFolder, options: Mapping[str, Any]) -> tuple[Checkpoint, Scorer]:
    saved = folder.load()
    if saved is not None and not isinstance(saved.model, Servable):
        name = name_of(saved.model)
        raise InputError(f"a {name} ranks no candidates: a service needs --learner hybrid")
    stored = {"seed": 0} if saved is None else saved.model.settings()
    model = make_model("hybrid", stored | dict(options))
    return resume(folder, Asked(model, options), saved), cast(Servable, model).scorer()


def _replica(
    folder: StateFolder, checkpoint: Checkpoint, decoder: Decoder, topic: Topic, every: float
) -> TopicIngester:
    name = checked_topic(topic.name)
    cluster, dead_letters = Cluster(topic.brokers, topic.options), folder.path / DEFAULT_FILE
    plan = Plan([name], "", every, decoder, cluster, dead_letters, topic.skip_lost)
    items = CatalogueTopic(cluster, name, checkpoint, topic.skip_lost)
    follower = Consumer(plan, folder, checkpoint, items=items)
    writer = Cluster(topic.brokers, _WRITER | dict(topic.options))
    return TopicIngester(writer, name, decoder, checkpoint.model.traits.takes, follower)
