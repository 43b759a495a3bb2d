import sys
from pathlib import Path

import numpy as np
import psycopg
import pytest

from streamdml.search import FeedbackRanker
from tests.examples import postgres
from tests.kafka.fixtures import lacking

# The examples import their neighbours, as scripts do.
EXAMPLES = Path(__file__).parents[2] / "examples" / "search"
sys.path += [str(EXAMPLES), str(EXAMPLES / "page")]


@pytest.fixture(scope="module")
def address():
    hint = "set STREAMDML_POSTGRES to the bin folder of a PostgreSQL with pgvector"
    programs = postgres.find_programs() or lacking(f"PostgreSQL was not found: {hint}")
    with postgres.running(programs) as address:
        with psycopg.connect(address) as db:
            found = db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount
        if not found:
            lacking(f"the PostgreSQL in {programs} has no pgvector: {hint}")
        yield address


@pytest.fixture(
    scope="session",
    params=[(distance, rank) for distance in ("euclidean", "cosine") for rank in (32, 12)],
    ids=str,
)
def learned(request):
    """A metric that passed the guard, with vectors of unequal lengths, and queries."""
    from simulation import Shop

    distance, rank = request.param
    shop, random = Shop(unit_length=distance == "cosine"), np.random.default_rng(0)
    ranker = FeedbackRanker(distance=distance, n_components=rank, seed=0)
    for query in shop.queries(2000):
        shown = np.argsort(np.square(shop.vectors - query).sum(axis=1))[:10].tolist()
        ranker.learn_impression(query, shop.vectors[shown], shop.clicks(query, shown))
    assert ranker.counts["switches"] > 0
    assert ranker.metric.components.shape == (rank, 32)
    points = (random.normal(size=(320, 32)) * random.uniform(0.5, 2, (320, 1))).astype(np.float32)
    return ranker.metric, points[:300], points[300:]
