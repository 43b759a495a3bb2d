"""The page's HTTP interface."""

from typing import Annotated, Any, TypeVar

import msgspec
from comparison import SHOWN, Comparison
from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from streamdml.errors import InputError


class Search(msgspec.Struct, kw_only=True):
    query: Annotated[str, msgspec.Meta(max_length=500)]
    user: Annotated[str, msgspec.Meta(max_length=20)] = "A"

    def __post_init__(self) -> None:
        if not self.query.strip():
            raise ValueError("type something to search for")


class Click(Search, kw_only=True):
    shown: Annotated[list[int], msgspec.Meta(min_length=1, max_length=SHOWN)]
    position: int


Body = TypeVar("Body")


def _body(kind: type[Body]) -> Body:
    # Another site's page cannot send this type without leave, which is never given.
    if not request.is_json:
        abort(415, "send JSON, with Content-Type: application/json")
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        abort(400, str(error))


def make_app(comparison: Comparison) -> Flask:
    app = Flask(__name__)
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=16_384)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/examples")
    def examples() -> list[str]:
        return comparison.examples()

    @app.post("/search")
    def search() -> dict[str, Any]:
        asked = _body(Search)
        return comparison.search(asked.query, asked.user)

    @app.post("/click")
    def click() -> dict[str, Any]:
        click = _body(Click)
        comparison.click(click.query, click.user, click.shown, click.position)
        return comparison.search(click.query, click.user)

    @app.post("/reset")
    def reset() -> dict[str, Any]:
        asked = _body(Search)
        comparison.reset()
        return comparison.search(asked.query, asked.user)

    @app.errorhandler(InputError)
    def refused(error: InputError) -> tuple[dict[str, Any], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def failed(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": error.description}, error.code or 500

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return app
