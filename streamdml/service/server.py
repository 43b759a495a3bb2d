"""Starting the service: its address, its token, its state, and the HTTP server."""

import contextlib
import gc
import ipaddress
import logging
import os
import socket
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from streamdml.base.model.events import Labeled
from streamdml.base.model.protocol import Servable, name_of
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
from streamdml.stream.catalog import LEARNERS, make_model
from streamdml.stream.checkpoint import Checkpoint, checked_seconds
from streamdml.stream.dead_letters import DEFAULT_FILE
from streamdml.stream.decoder import Decoder
from streamdml.stream.folder import StateFolder, resume
from streamdml.stream.options import Asked
from streamdml.stream.warm_up.ahead import compiling, warm_ups_of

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


class Wanted(NamedTuple):
    """What to serve. Whatever is None, or is not among the `options`, stays as the state has it."""

    learner: str | None
    options: Mapping[str, Any]
    max_waiting: int | None = None
    label_window: float | None = None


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
                f"on {brief(host)} anyone could ask and teach: give a token, by --token-file or "
                f"{TOKEN_VARIABLE}, or waive that with --no-token"
            )
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {brief(host)}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    state: Path,
    wanted: Wanted,
    decoder: Decoder,
    topic: Topic | None,
    checkpoint_every: float,
    listener: socket.socket,
    token: str | None,
    stop: threading.Event,
) -> RunSummary:
    """Answer requests until `stop` is set."""
    checked_seconds(checkpoint_every, "checkpoint_every")
    with StateFolder(state) as folder:
        checkpoint = _resumed(folder, wanted)
        model, is_mapped = checkpoint.model, decoder.setting is not None
        for _ in compiling(warm_ups_of(model)):  # No request must wait for that.
            if stop.is_set():
                break
        checkpoint.require_map("requests" if topic is None else "topics", decoder.setting, folder)
        if topic is None:
            ingester: Ingester = LocalIngester(folder, checkpoint, decoder, checkpoint_every)
        else:
            ingester = _replica(folder, checkpoint, decoder, topic, checkpoint_every)
        predicts = Labeled in model.traits.takes
        document = openapi(has_token=token is not None, is_mapped=is_mapped, predicts=predicts)
        app = Routes(model, ingester, token, document).app()
        gc.freeze()  # A full collection would walk every item, and hold up a rerank.
        sys.setswitchinterval(_SWITCH_SECONDS)
        with contextlib.closing(model), ingester.running(stop.set):
            host, port = listener.getsockname()[:2]
            _log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
            Server(app, stop).run([listener])
    return checkpoint.summary()


def _resumed(folder: StateFolder, wanted: Wanted) -> Checkpoint:
    saved = folder.load()
    names = {kind: name for name, kind in LEARNERS.items()}
    own = None if saved is None else names[type(saved.model)]
    name = wanted.learner or own or "hybrid"
    stored = saved.model.settings() if saved is not None and name == own else {"seed": 0}
    model = make_model(name, stored | dict(wanted.options))
    if not (isinstance(model, Servable) or Labeled in model.traits.takes):
        raise InputError(
            f"a {name_of(model)} ranks no candidates: a service needs --learner hybrid"
        )
    if saved is None:
        _log.info("%s holds no state, so a new %s starts there", folder, name_of(model))
    checkpoint = resume(folder, Asked(model, wanted.options), saved)
    checkpoint.limit_waiting(wanted.max_waiting, wanted.label_window)
    return checkpoint


def _replica(
    folder: StateFolder, checkpoint: Checkpoint, decoder: Decoder, topic: Topic, every: float
) -> TopicIngester:
    name = checked_topic(topic.name)
    cluster, dead_letters = Cluster(topic.brokers, topic.options), folder.path / DEFAULT_FILE
    plan = Plan([name], "", every, decoder, cluster, dead_letters, topic.skip_lost)
    items = CatalogueTopic(cluster, name, checkpoint, topic.skip_lost)
    follower = Consumer(plan, folder, checkpoint, items=items)
    writer = Cluster(topic.brokers, _WRITER | dict(topic.options))
    return TopicIngester(writer, name, decoder, checkpoint.model, follower)
