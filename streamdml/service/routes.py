"""The service's routes."""

import asyncio
import codecs
import hmac
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

import msgspec
from prometheus_client import Histogram, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from streamdml.base import limits
from streamdml.base.model.events import Predict
from streamdml.base.model.protocol import Model, Predictor, Servable
from streamdml.base.validation.nesting import require_shallow
from streamdml.errors import InputError
from streamdml.kafka.errors import Unavailable
from streamdml.service.ingest import Ingester, Results
from streamdml.service.messages import Failure, Health, Ranking, Receipt, Rejected, Rerank, Row
from streamdml.stream.codec import decode_event, decoded_query, encode_event
from streamdml.stream.decoder import OWN_PREDICT
from streamdml.stream.label_join import encoded_answer

Handler = Callable[[Request], Awaitable[Response]]

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_BODY_SECONDS = 30
_LARGE_BODY = 128 << 10  # It is read on another thread, so that small requests do not wait.
_BUCKETS = 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5
_RERANK, _ROW = msgspec.json.Decoder(Rerank), msgspec.json.Decoder(Row)
_RECORD, _RECORDS = msgspec.json.Decoder(msgspec.Raw), msgspec.json.Decoder(list[msgspec.Raw])


class Routes:
    """The handlers, for one model and the ingester that teaches it."""

    def __init__(self, model: Model, ingester: Ingester, token: str | None, document: Any) -> None:
        self._ingester, self._token, self._document = ingester, token, document
        self._learner, self._is_ranker = cast(Predictor, model), isinstance(model, Servable)
        if isinstance(model, Servable):
            self._scorer = model.scorer()
        self._registry = ingester.status.registry()
        self._seconds = Histogram(
            "streamdml_request_seconds",
            "The time to answer a request",
            ["route", "status"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def app(self) -> Starlette:
        routes = [
            Route("/rerank", self._guarded("/rerank", self._rerank), methods=["POST"]),
            Route("/predict", self._guarded("/predict", self._predict), methods=["POST"]),
            Route("/events", self._guarded("/events", self._events), methods=["POST"]),
            Route("/metrics", self._guarded("/metrics", self._metrics)),
            Route("/health", self._health),
            Route("/openapi.json", self._openapi),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _failed})

    def _guarded(self, route: str, handler: Handler) -> Handler:
        async def handle(request: Request) -> Response:
            began = time.perf_counter()
            try:
                self._authorize(request)
                answer = await handler(request)
            except HTTPException as error:
                answer = await _failed(request, error)
            except InputError as error:
                answer = _json(Failure(_text(error)), 422)
            except Unavailable as error:
                answer = _json(Failure(_text(error)), 503, {"Retry-After": "5"})
            self._seconds.labels(route, answer.status_code).observe(time.perf_counter() - began)
            return answer

        return handle

    def _authorize(self, request: Request) -> None:
        if self._token is None:
            if "origin" in request.headers:  # Or any site that a developer visits could teach it.
                raise HTTPException(
                    403, "a request from a web page needs the service to have a token"
                )
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            why = "send the service's token, as in Authorization: Bearer TOKEN"
            raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})

    async def _rerank(self, request: Request) -> Response:
        if not self._is_ranker:
            raise HTTPException(404, "this service predicts, at /predict, and does not rerank")
        return _json(await _read(request, self._ranking))

    async def _predict(self, request: Request) -> Response:
        """Answer each row. A refused one among others has an `error` in its answer's place."""
        if self._is_ranker:
            raise HTTPException(
                404, "this service reranks: to predict, start one with --learner auto"
            )
        is_one, answers, stored = await _read(request, self._read_rows)
        if stored:
            results = await asyncio.wrap_future(self._ingester.submit(list(stored.values())))
            answers |= {place: results[number] for number, place in enumerate(stored)}
        ordered = [answers[place] for place in range(len(answers))]
        if ordered and all(isinstance(each, str) for each in ordered):
            raise InputError(ordered[0])
        parts = [
            msgspec.json.encode(Failure(_text(each))) if isinstance(each, str) else each
            for each in ordered
        ]
        body = parts[0] if is_one else b"[%s]" % b",".join(parts)
        return Response(body, media_type="application/json")

    def _read_rows(self, body: bytes) -> tuple[bool, Results, dict[int, bytes]]:
        """Answer the rows that have no id, and return the others as events to store."""
        answers, stored, records = Results(), {}, _records(body)
        for place, record in enumerate(records):
            try:
                row = _decoded(_ROW, record)
                fields = {"x": row.x, "id": row.id, "time": row.time}
                event = OWN_PREDICT + encode_event(fields)[1:]
                if row.id is not None:
                    stored[place] = event
                else:
                    x = cast(Predict, decode_event(event)).x
                    answers[place] = encoded_answer(None, self._learner.answer(x))
            except (InputError, HTTPException) as error:
                answers[place] = getattr(error, "detail", str(error))
        return len(records) == 1 and not body.lstrip().startswith(b"["), answers, stored

    def _ranking(self, body: bytes) -> Ranking:
        asked = _decoded(_RERANK, body)
        context = {"scores": asked.scores, "user": asked.user, "query_key": asked.query_key}
        candidates = [decoded_query(c) if type(c) is dict else c for c in asked.candidates]
        arguments = decoded_query(asked.query), candidates
        scores, terms = self._scorer.score(*arguments, **context), None
        if asked.explain:
            explained = self._scorer.explain(*arguments, **context)
            terms = {name: term.tolist() for name, term in explained.items()}
        order, teams = (-scores).argsort(kind="stable").tolist(), None
        if asked.interleave:
            order, teams = self._scorer.interleave(*arguments, **context)
        return Ranking(order, scores.tolist(), terms, teams)

    async def _events(self, request: Request) -> Response:
        records = await _read(request, _records)
        results = await asyncio.wrap_future(self._ingester.submit(records)) if records else {}
        rejected = [
            Rejected(p, _text(each)) for p, each in results.items() if isinstance(each, str)
        ]
        if records and len(rejected) == len(records):
            return _json(Failure(rejected[0].reason, 0, rejected), 422)
        answers = [msgspec.Raw(each) for each in results.values() if isinstance(each, bytes)]
        return _json(Receipt(len(records) - len(rejected), rejected, cast(Any, answers or None)))

    async def _metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=_PROMETHEUS_TEXT)

    async def _health(self, request: Request) -> Response:
        """It stays at 200 while it can answer, or an outage would take every replica away."""
        if not self._ingester.is_ready:
            return _json(Health(False, "catching up with the topic"), 503)
        problem = self._ingester.status.current_problem()
        return _json(Health(True, problem and _text(problem)))

    async def _openapi(self, request: Request) -> Response:
        return _json(self._document)


async def _read(request: Request, parse: Callable[[bytes], Any]) -> Any:
    too_large = HTTPException(413, f"a body may have {limits.LARGEST_BODY:,} bytes")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            if int(request.headers.get("content-length", 0)) > limits.LARGEST_BODY:
                raise too_large
            async for part in request.stream():
                body += part
                if len(body) > limits.LARGEST_BODY:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not come within {_BODY_SECONDS} seconds") from None
    text = bytes(body.removeprefix(codecs.BOM_UTF8))
    return await asyncio.to_thread(parse, text) if len(text) > _LARGE_BODY else parse(text)


def _records(body: bytes) -> list[bytes]:
    """Return each record's JSON as it came: one record, an array of them, or one on each line."""
    try:
        is_array = body.lstrip().startswith(b"[")
        records = _decoded(_RECORDS, body) if is_array else [_decoded(_RECORD, body)]
    except HTTPException:
        records = [line for line in body.split(b"\n") if line.strip()] or [body]
        _decoded(_RECORD, records[0])  # A later line that is not JSON is refused by itself.
    if len(records) > limits.MOST_RECORDS:
        raise HTTPException(413, f"a request may have {limits.MOST_RECORDS:,} events")
    return list(map(bytes, records))


def _decoded(decoder: msgspec.json.Decoder[Any], body: bytes) -> Any:
    require_shallow(body, limits.DEEPEST_EVENT + 1)
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError as error:
            _RECORD.decode(body)  # A wrong type may have come before a fault in the syntax.
            raise InputError(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"the body is not JSON in UTF-8: {error}") from None


async def _failed(request: Request, error: Any) -> Response:
    return _json(Failure(_text(error.detail)), error.status_code, error.headers)


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _text(reason: object) -> str:
    """Return a reason that JSON can hold. It may quote half of a surrogate pair."""
    return str(reason).encode(errors="backslashreplace").decode()
