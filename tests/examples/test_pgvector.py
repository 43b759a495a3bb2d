from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pgvector_search
import pgvector_store as store
import psycopg
import pytest

from streamdml import Metric
from tests.examples.helpers import assert_in_order, percentages
from tests.kafka.broker import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("postgres")]

VECTORS = np.array([[1.0, 0], [0, 2]])
PLAIN, NARROW = Metric(np.eye(2)), Metric([[1, 0.1]])  # From the origin, their orders differ.


@pytest.fixture
def db(address):
    with store.connect(address) as db, store.own_schema(db):
        yield db


def test_the_example_ends_with_a_gain_and_leaves_no_schema(address, capsys):
    pgvector_search.main([address])
    before, reranked, reindexed = percentages(capsys.readouterr().out)
    assert 2 * before < reranked < reindexed
    with psycopg.connect(address) as db:
        assert db.execute("SELECT to_regnamespace('streamdml_example')").fetchone() == (None,)


def test_the_example_leaves_an_existing_schema_alone(address, db):
    store.reindex(db, NARROW, VECTORS)
    with pytest.raises(SystemExit, match="already exists"):
        pgvector_search.main([address])
    assert store.stored_metric(db) == NARROW


def test_a_bad_connection_string_gets_a_message():
    with pytest.raises(SystemExit, match=r"PostgreSQL: .*nonsense"):
        pgvector_search.main(["nonsense"])


def test_pgvector_returns_the_metrics_order(db, learned):
    metric, vectors, queries = learned
    store.reindex(db, metric, vectors)
    assert store.stored_metric(db) == metric
    db.execute("SET enable_indexscan = off")  # HNSW is approximate.
    for query in queries:
        assert_in_order(store.search(db, query, 1000), len(vectors), metric, query, vectors)


def test_a_swap_that_fails_at_its_last_step_changes_nothing(db):
    store.reindex(db, PLAIN, VECTORS)
    db.execute("ALTER TABLE streamdml_example.metrics ADD CHECK (revision = 1)")
    with pytest.raises(psycopg.errors.CheckViolation):
        store.reindex(db, NARROW, VECTORS)
    assert store.stored_metric(db) == PLAIN
    assert store.search(db, np.zeros(2)) == [0, 1]


def test_a_swap_waits_for_a_search_that_has_read_the_metric(address, db, monkeypatch):
    store.reindex(db, PLAIN, VECTORS)
    read, swaps = store.stored_metric, []
    with store.connect(address) as writer, ThreadPoolExecutor() as pool:

        def read_then_swap(db):
            metric = read(db)
            swaps.append(pool.submit(store.reindex, writer, NARROW, VECTORS))
            waiting = "SELECT FROM pg_locks WHERE NOT granted"
            eventually(lambda: swaps[0].done() or db.execute(waiting).rowcount)
            return metric

        with monkeypatch.context() as patch:
            patch.setattr(store, "stored_metric", read_then_swap)
            assert store.search(db, np.zeros(2)) == [0, 1]
        swaps[0].result()
    assert store.search(db, np.zeros(2)) == [1, 0]
