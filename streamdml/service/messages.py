"""The bodies of the service's requests and answers, and the OpenAPI document of its routes."""

from importlib import resources
from typing import Annotated, Any, Literal

import msgspec

from streamdml.base import limits

Point = list[Any] | dict[str, Any]
Name = str | int
Listed = msgspec.Meta(max_length=limits.MOST_RESULTS)


class Rerank(msgspec.Struct, forbid_unknown_fields=True):
    """Candidates to put in order, each an item's id or a vector. `scores` are your own."""

    candidates: Annotated[list[Name | Point], Listed]
    query: Name | Point | None = None
    scores: Annotated[list[float | None], Listed] | None = None
    user: Name | None = None
    query_key: Name | None = None
    explain: bool = False
    interleave: bool = False


class Ranking(msgspec.Struct, omit_defaults=True):
    """`order` has the candidates' positions, best first. `scores` are in the candidates' order."""

    order: list[int]
    scores: list[float]
    terms: dict[str, list[float]] | None = None
    teams: list[Literal["own", "learned"] | None] | None = None


class Row(msgspec.Struct, forbid_unknown_fields=True):
    """A point to predict. With an `id` it is stored, and waits for its label."""

    x: Point
    id: Name | None = None
    time: str | float | None = None
    type: Literal["predict"] = "predict"


class Answer(msgspec.Struct):
    """A class with its `probabilities`, likeliest first, or a number with its 80% `interval`."""

    id: Name | None
    prediction: Any
    novelty: float
    events: int
    probabilities: list[tuple[Any, float]] = []
    interval: tuple[float, float] | None = None


class Rejected(msgspec.Struct):
    """A record that was refused, by its place in the request, from 0."""

    index: int
    reason: str


class Receipt(msgspec.Struct, omit_defaults=True):
    """How many records are stored, which were refused, and the answers to any predict events."""

    accepted: int
    rejected: list[Rejected]
    answers: list[Answer] | None = None


class Failure(msgspec.Struct, omit_defaults=True):
    """Why nothing was done."""

    error: str
    accepted: int | None = None
    rejected: list[Rejected] | None = None


class Health(msgspec.Struct):
    """Whether it can answer, and anything that keeps it from learning."""

    healthy: bool
    problem: str | None


_SEARCH_EVENTS = "item", "reset_vectors", "impression", "click", "rating", "forget"
_LEARNER_EVENTS = "predict", "label", "labeled", "pair", "triplet", "chunklet", "forget"
_SCHEMAS = "#/components/schemas/"
_FAILURES = {
    400: "The body is not JSON",
    401: "The token is missing or wrong",
    403: "It came from a web page, and there is no token",
    408: "The body came too slowly",
    413: "The body is too large",
    422: "The content is refused",
}


def openapi(*, has_token: bool, is_mapped: bool, predicts: bool = False) -> dict[str, Any]:
    kinds = *((Row, Answer) if predicts else (Rerank, Ranking)), Receipt, Failure, Health
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
    asked, answer, receipt, failure, health = schemas
    components |= _event_schemas(_LEARNER_EVENTS if predicts else _SEARCH_EVENTS)
    event = {"description": "A record for --map"} if is_mapped else {"$ref": _SCHEMAS + "Event"}
    events = {"anyOf": [event, {"type": "array", "items": event, "maxItems": limits.MOST_RECORDS}]}

    def body(description: str, schema: Any) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    def post(summary: str, given: Any, answer: Any, more: dict[int, str]) -> dict[str, Any]:
        failures = {str(code): body(why, failure) for code, why in (_FAILURES | more).items()}
        request = body(summary, given) | {"required": True}
        answers = {"200": body("Done", answer)} | failures
        return {"post": {"summary": summary, "requestBody": request, "responses": answers}}

    learn = post("Learn from events", events, receipt, {503: "Send them again later"})
    learn["post"]["requestBody"]["content"]["application/x-ndjson"] = {"schema": event}
    ask = {"/rerank": post("Put candidates in order", asked, answer, {})}
    if predicts:
        rows = {
            "anyOf": [asked, {"type": "array", "items": asked, "maxItems": limits.MOST_RECORDS}]
        }
        answers = {"anyOf": [answer, {"type": "array", "items": {"anyOf": [answer, failure]}}]}
        ask = {"/predict": post("Predict rows", rows, answers, {503: "Send them again later"})}
    checks = {"200": body("It answers", health), "503": body("It is catching up", health)}
    measures = {"200": {"description": "Prometheus text"}, "401": body(_FAILURES[401], failure)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamdml", "version": "1"},
        "security": [{"token": []}] * has_token,
        "paths": {
            **ask,
            "/events": learn,
            "/health": {"get": {"security": [], "responses": checks}},
            "/metrics": {"get": {"responses": measures}},
        },
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _event_schemas(types: tuple[str, ...]) -> dict[str, Any]:
    """Return the events' JSON Schema as components, with only these types."""
    text = resources.files("streamdml.stream").joinpath("event.schema.json").read_text("utf-8")
    schema = msgspec.json.decode(text.replace("#/$defs/", _SCHEMAS))
    parts: dict[str, Any] = schema.pop("$defs")
    del schema["$schema"]
    schema["oneOf"] = [
        each for each in schema["oneOf"] if each["properties"]["type"]["const"] in types
    ]
    return parts | {"Event": schema}
