"""Vectors in PostgreSQL, with the bytes of the metric that mapped them."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from pgvector.psycopg import register_vector
from psycopg import sql
from simulation import SHOWN, Vectors

from streamdml import Metric


def connect(address: str) -> psycopg.Connection:
    db = psycopg.connect(address, autocommit=True)
    try:
        db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        register_vector(db)
        db.execute("SET hnsw.ef_search = 100")  # HNSW returns no more rows than this.
    except psycopg.Error:
        db.close()
        raise
    return db


@contextmanager
def own_schema(db: psycopg.Connection) -> Iterator[None]:
    """A schema of this name that is there already is an error, and is left alone."""
    db.execute("CREATE SCHEMA streamdml_example")
    try:
        db.execute("CREATE TABLE streamdml_example.metrics (revision serial, bytes bytea NOT NULL)")
        yield
    finally:
        db.execute("DROP SCHEMA streamdml_example CASCADE")


def reindex(db: psycopg.Connection, metric: Metric, vectors: Vectors) -> None:
    """Swap the vectors and their metric in one transaction. Searches wait only for its end."""
    create = sql.SQL("CREATE TABLE streamdml_example.next (id integer, mapped vector({}))")
    with db.transaction():
        db.execute(create.format(len(metric.components)))
        with db.cursor().copy("COPY streamdml_example.next FROM STDIN") as copy:
            for row in enumerate(metric.transform(vectors)):
                copy.write_row(row)
        # L2 under cosine too: `transform` scales a vector to length 1 before it maps it.
        db.execute("CREATE INDEX ON streamdml_example.next USING hnsw (mapped vector_l2_ops)")

        db.execute("LOCK TABLE streamdml_example.metrics")
        db.execute("DROP TABLE IF EXISTS streamdml_example.items")
        db.execute("ALTER TABLE streamdml_example.next RENAME TO items")
        db.execute("INSERT INTO streamdml_example.metrics (bytes) VALUES (%s)", [metric.to_bytes()])


def stored_metric(db: psycopg.Connection) -> Metric:
    latest = "SELECT bytes FROM streamdml_example.metrics ORDER BY revision DESC LIMIT 1"
    [(data,)] = db.execute(latest, binary=True)
    return Metric.from_bytes(data)


def search(db: psycopg.Connection, query: Vectors, count: int = SHOWN) -> list[int]:
    # Reading the metric locks its table until the transaction ends, so no swap can come between.
    with db.transaction():
        mapped = stored_metric(db).transform(query)
        nearest = "SELECT id FROM streamdml_example.items ORDER BY mapped <-> %s LIMIT %s"
        return [id for (id,) in db.execute(nearest, [mapped, count])]
