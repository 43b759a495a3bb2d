"""A local search page over a CSV of texts, which learns from your clicks."""

import argparse
import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from comparison import Comparison
from embedding import MODEL, Embed, load_model
from routes import make_app
from texts import read_texts
from werkzeug.serving import BaseWSGIServer, make_server

from streamdml.errors import InputError

PRODUCTS = Path(__file__).with_name("products.csv")


@contextlib.contextmanager
def built_server(
    arguments: list[str] | None = None, load: Callable[[str], Embed] = load_model
) -> Iterator[BaseWSGIServer]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("csv", nargs="?", type=Path, default=PRODUCTS, help="default: 100 made-up products")
    add("--column", default="text", help="the column to search (default: %(default)s)")
    add("--model", default=MODEL, help="a model's name, or its folder (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 takes any free one (default: %(default)s)")
    options = parser.parse_args(arguments)
    if not 0 <= options.port <= 65535:
        parser.error("--port must be from 0 to 65535")
    try:
        texts = read_texts(options.csv, options.column)
        print(f"Embedding {len(texts):,} texts with {options.model}", flush=True)
        comparison = Comparison(texts, load(options.model))
    except InputError as error:
        sys.exit(f"error: {error}")
    with contextlib.closing(comparison):
        yield make_server("127.0.0.1", options.port, make_app(comparison), threaded=True)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service ends too
    with built_server() as server:
        print(f"Open http://127.0.0.1:{server.port}/ (Ctrl-C ends it)", flush=True)
        server.serve_forever()
