"""`streamdml serve`"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from streamdml.base.signals import stop_on_signals
from streamdml.cli import console, flags
from streamdml.errors import InputError


def serve(
    state: Annotated[
        Path, Option(metavar="DIR", help="A new folder, or the state of learn or consume.")
    ],
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8080,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="A bearer token. Or set STREAMDML_TOKEN.")
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Let other machines in without a token.")
    ] = False,
    learner: Annotated[
        str | None,
        Option(
            metavar="NAME", help="auto or regressor to predict. By default the state's, or hybrid."
        ),
    ] = None,
    kinds: flags.Kinds = None,
    max_waiting: flags.MaxWaiting = None,
    label_window: flags.LabelWindow = None,
    settings: flags.Settings = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="By default the state's, or 0.")
    ] = None,
    map: flags.Map = None,
    checkpoint_every: flags.CheckpointEvery = 30,
    brokers: flags.SomeBrokers = None,
    topic: Annotated[
        str | None, Option(metavar="T", help="A topic for the events, which each replica follows.")
    ] = None,
    skip_lost: flags.SkipLost = False,
    kafka_config: flags.KafkaConfig = None,
    verbose: flags.Verbose = False,
) -> None:
    """Predict or rerank, and learn, over HTTP, until stopped."""
    if (brokers is None) != (topic is None):
        raise InputError("--brokers and --topic go together")
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise InputError('serve needs the serve extra, as in pip install ".[serve]"')
    with stop_on_signals() as stop:
        from streamdml.kafka.settings import read_options
        from streamdml.service import server
        from streamdml.stream.decoder import Decoder

        console.log_as_a_service(verbose)
        token, decoder, followed = server.read_token(token_file), Decoder(map), None
        if token is not None and no_token:
            raise InputError("there is a token, and --no-token says that there is none")
        options = ({} if seed is None else {"seed": seed}) | flags.parsed(settings)
        options |= {"kinds": flags.parsed_kinds(kinds)} if kinds else {}
        wanted = server.Wanted(learner, options, max_waiting, label_window)
        if brokers is not None and topic is not None:
            followed = server.Topic(brokers, topic, skip_lost, read_options(kafka_config))
        with server.listening(host, port, is_guarded=token is not None or no_token) as listener:
            summary = server.serve(
                state, wanted, decoder, followed, checkpoint_every, listener, token, stop
            )
        console.print_summary(summary, as_json=False)
    console.ignore_late_signals()
