"""Evaluating a log of search events."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from streamdml.base.storage.disk import FilePath
from streamdml.errors import InputError
from streamdml.evaluation.estimate import lifts, preferences
from streamdml.evaluation.result import Evaluation
from streamdml.search.replay import JoinedLog
from streamdml.stream.codec import encode_event
from streamdml.stream.decoder import Decoded, Decoder, Map
from streamdml.stream.engine import Engine, Source
from streamdml.stream.files import EventLines
from streamdml.stream.records import OnReject
from streamdml.stream.time_order import InOrderOfTime
from streamdml.tables.source import InputFile, open_input

_log = logging.getLogger("streamdml")

_LEARNED_SHARE = 0.6


def evaluate(
    log: FilePath | Iterable[Mapping[str, Any]], *, map: Map | None = None, **options: Any
) -> Evaluation:
    """Learn from the first 60% of a log, and estimate the change in clicks on the rest.

    `log` is a file of JSON lines, or the same events as dicts, in any order. `options` are
    those of a `HybridRanker`. An event that is refused is logged and counted. `map` is as for
    `consume`.
    """
    options, decoder = {"seed": 0} | options, Decoder(map)
    if not isinstance(log, str | os.PathLike):
        return evaluate_source(_Dicts(log, decoder), "the log", options, _log_refusal)
    with open_input(Path(log)) as file:
        return evaluate_file(file, options, _log_refusal, decoder)


def evaluate_file(
    file: InputFile, options: dict[str, Any], on_reject: OnReject, decoder: Decoder
) -> Evaluation:
    return evaluate_source(EventLines(file, decoder), file.name, options, on_reject)


def evaluate_source(
    source: Source, name: str, options: dict[str, Any], on_reject: OnReject
) -> Evaluation:
    joined = JoinedLog(**options)
    engine = Engine(joined, on_reject)
    engine.run(InOrderOfTime(source))
    engine.end_file(flush=True)
    used, refused = engine.counts.events, engine.counts.rejected
    if refused > used:
        raise InputError(
            f"{refused:,} of the {used + refused:,} events of {name} were refused: a log has one "
            "search event on each line, as JSON"
        )
    if failure := engine.counts.click_failure():
        raise InputError(f"in {name}, {failure}")
    if all(example.is_rating for example in joined.examples):
        raise InputError(f"{name} has no impressions")
    for doubt in joined.doubts():
        _log.warning("%s: %s", name, doubt)
    learned = int(_LEARNED_SHARE * len(joined.examples))
    parts, is_confounded, lists = joined.replayed(learned)
    shown = [example for example in joined.examples if not example.is_rating]
    sizes = len(shown), sum(len(example.clicked) for example in shown)
    estimates = lifts(lists, is_confounded)
    return Evaluation(*estimates, parts, learned, refused, *preferences(shown), *sizes)


class _Dicts:
    """Events that are dicts, as a source. They are numbered from 1, as lines are."""

    def __init__(self, events: Iterable[Mapping[str, Any]], decoder: Decoder) -> None:
        self._events, self._decoder = events, decoder

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return enumerate(self._events, 1)

    def decode(self, record: Any) -> Decoded:
        return self._decoder.decode(encode_event(record))


def _log_refusal(line: int, reason: str) -> None:
    _log.warning("event %d is refused: %s", line, reason)
