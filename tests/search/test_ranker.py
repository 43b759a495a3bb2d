"""What FeedbackRanker learns and serves. All clicks are simulated."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from benchmarks import clicks
from streamdml import FormatError, InputError, Metric, OnlineITML
from streamdml.search import FeedbackRanker, QueryTransform, cache, examples, step
from tests.helpers import assert_positive_definite, dicts, refused
from tests.search import synthetic

PROBLEM = synthetic.problem()
QUERY, CANDIDATES = PROBLEM.tests[0], PROBLEM.corpus[:100]


def trained(problem=PROBLEM, users=clicks.position_biased, impressions=3000, **options):
    ranker = FeedbackRanker(**{"seed": 0} | options)
    clicks.simulate(problem, ranker, users, impressions, ranker.seed)
    return ranker


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_until_feedback_has_won_the_order_is_the_users_own(distance, rank):
    ranker = FeedbackRanker(distance=distance, n_components=rank, seed=0)
    expected = np.argsort(cdist([QUERY], CANDIDATES, distance)[0]).tolist()
    assert ranker.rerank(QUERY, CANDIDATES) == expected
    for _ in range(100):
        ranker.learn_impression(QUERY, CANDIDATES[:10], [9])
    assert ranker.counts["learned"] == 100
    assert ranker.rerank(QUERY, CANDIDATES) == expected
    assert np.argsort(ranker.metric.distance(QUERY, CANDIDATES)).tolist() == expected


@pytest.mark.parametrize("users", [clicks.position_biased, clicks.cascade])
@pytest.mark.parametrize("options", [{}, {"distance": "cosine"}, {"n_components": 6}], ids=str)
def test_clicks_improve_search_for_new_queries(users, options):
    ranker = trained(users=users, impressions=5000, **options)
    metric = ranker.metric
    assert PROBLEM.ndcg(metric) > PROBLEM.ndcg() + 0.08
    assert metric.components.shape == (options.get("n_components", 16), 16)
    order = np.argsort(metric.distance(QUERY, CANDIDATES)).tolist()
    assert ranker.rerank(QUERY, CANDIDATES) == ranker.rerank(QUERY, range(100)) == order


def test_shown_results_stand_in_for_a_catalogue():
    log, ranker = (
        clicks.simulate(PROBLEM, FeedbackRanker(), impressions=3000),
        FeedbackRanker(seed=0),
    )
    for query, shown, clicked in zip(*log, strict=True):
        ranker.learn_impression(PROBLEM.queries[query], PROBLEM.corpus[shown], clicked.nonzero()[0])
    assert PROBLEM.ndcg(ranker.metric) > PROBLEM.ndcg() + 0.08


@pytest.mark.slow
@pytest.mark.parametrize("kept", [(True, False), (True,)], ids=str)
def test_ratings_alone_improve_search(kept):
    ranker, random = FeedbackRanker(seed=0), np.random.default_rng(0)
    ranker.add_items(range(len(PROBLEM.corpus)), PROBLEM.corpus)
    near = clicks.nearest(PROBLEM.corpus, PROBLEM.queries, count=200)
    for query in random.integers(len(near), size=12_000):
        item = random.choice(near[query])
        if (liked := PROBLEM.relevant[query, item]) in kept:
            ranker.learn_rating(PROBLEM.queries[query], item, liked)
    assert PROBLEM.ndcg(ranker.metric) > PROBLEM.ndcg() + 0.05


def last_only(relevant, random):
    return random.random(relevant.shape) < np.arange(10) ** 4 / 10**4


@pytest.mark.slow
@pytest.mark.parametrize("users", [clicks.meaningless, clicks.position_alone, last_only])
@pytest.mark.parametrize("seed", range(3))
def test_clicks_that_say_nothing_change_nothing(users, seed):
    assert trained(users=users, impressions=5000, seed=seed).counts["switches"] == 0


def test_a_good_metric_outlasts_clicks_that_say_nothing():
    ranker = trained(impressions=5000)
    before = PROBLEM.ndcg(ranker.metric)
    clicks.simulate(PROBLEM, ranker, clicks.meaningless, 10_000, seed=1)
    assert PROBLEM.ndcg(ranker.metric) > before - 0.005


def test_what_only_fits_the_queries_so_far_is_not_served():
    random = np.random.default_rng(0)
    corpus, queries = random.normal(size=(300, 64)), random.normal(size=(30, 64))
    liked = random.random((30, 300)) < 0.3
    problem = clicks.Problem(corpus, queries, liked, queries, liked)
    assert problem.ndcg(trained(problem, guard=False).metric) > problem.ndcg() + 0.2
    assert trained(problem).counts["switches"] == 0


@pytest.mark.parametrize("rank", [2, 4])
@pytest.mark.parametrize("wants_longer", [False, True])
def test_the_gradient_matches_finite_differences(rank, wants_longer):
    random = np.random.default_rng(0)
    said = [((0, 2), False, 3), ((1,), False, 3), ((0,), True, 1), ((), True, 1)]
    query = random.normal(size=4)
    some = [
        examples.Example(query, query + random.normal(size=(n, 4)), c, 1.0, r) for c, r, n in said
    ]
    for example in some:  # What is clicked is nearer than the rest, or farther.
        results, clicked = example.results, list(example.clicked)
        results[clicked] = query + (results[clicked] - query) * (0.01 if wants_longer else 1.5)
    (batch,) = examples.in_folds(
        some, np.zeros(4, int), np.ones(4), query + random.normal(size=(5, 4)), False
    ).values()
    propensities, L = random.uniform(0.3, 1, 8), random.normal(size=(rank, 4))
    propensities[-2:] = 1

    def loss(moved):
        now, total = examples.mapped(batch, moved), 0
        if not wants_longer:  # T stays as it was under L.
            sizes = [np.square(examples.mapped(batch, M).differences).sum() for M in (moved, L)]
            now.squares[:] *= sizes[0] / sizes[1]
            now.negative_squares[:] *= sizes[0] / sizes[1]
        for n, example in enumerate(some):
            own = batch.owners == n
            near = np.exp(-now.squares[own] / step._TEMPERATURE)
            rival = example.is_rating * np.exp(-1 / step._TEMPERATURE)
            everything = near @ np.where(batch.clicks[own], 1, propensities[own]) + rival
            everything += np.exp(-now.negative_squares[n] / step._TEMPERATURE).sum()
            answers = near[list(example.clicked)] if example.clicked else np.array([rival])
            weights = propensities[own][list(example.clicked) or [0]] ** -0.5
            total -= weights @ np.log(answers / everything)
        return total

    nudges = 1e-5 * np.eye(L.size).reshape(-1, *L.shape)
    expected = np.reshape([loss(L + nudge) - loss(L - nudge) for nudge in nudges], L.shape)
    found = step.gradient(
        batch, examples.mapped(batch, L), examples.mapped(batch, None), propensities
    )
    np.testing.assert_allclose(*(G / np.linalg.norm(G) for G in (found, expected)), atol=1e-4)


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e30, 0), (1, 1e9)])
def test_units_and_offsets_do_not_matter(unit, offset):
    log, ranker = (
        clicks.simulate(PROBLEM, FeedbackRanker(), impressions=3000),
        FeedbackRanker(seed=0),
    )
    corpus, queries = (part.astype(float) * unit + offset for part in PROBLEM[:2])
    corpus[0] = 1e140
    ranker.add_items(range(len(corpus)), corpus)
    for query, shown, clicked in zip(*log, strict=True):
        ranker.learn_impression(queries[query], shown, clicked.nonzero()[0])
    assert PROBLEM.ndcg(ranker.metric) > PROBLEM.ndcg() + 0.08


@pytest.mark.slow
def test_a_long_unguarded_run_on_one_wish_stays_sound():
    ranker = FeedbackRanker(guard=False, batch_size=1, seed=0)
    for _ in range(2000):
        ranker.learn_impression(QUERY, [QUERY, *CANDIDATES[:9]], [9])
    assert ranker.rerank(QUERY, CANDIDATES[:9])[0] == 8
    assert_positive_definite(ranker.metric)


def test_named_features_and_an_init():
    init = Metric(np.diag([0.5] * 16)[::-1], feature_names=[f"f{j}" for j in range(16)])
    for ranker in (FeedbackRanker(seed=0), FeedbackRanker(init=init, seed=0)):
        ranker.add_items(range(len(PROBLEM.corpus)), pd.DataFrame(dicts(PROBLEM.corpus)))
        clicks.simulate(PROBLEM, ranker, impressions=3000)
        assert PROBLEM.ndcg(ranker.metric) > PROBLEM.ndcg() + 0.08
        query, *results = dicts(PROBLEM.tests[:20])
        order = np.argsort(ranker.metric.distance(query, results)).tolist()
        assert ranker.rerank(dict(reversed(query.items())), results) == order
        earlier = ranker.metric
        ranker.roll_back_to(earlier)
        assert np.array_equal(ranker.metric.components, earlier.components)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_components": 6, "distance": "cosine"}], ids=str)
@pytest.mark.parametrize("cut", [0, 4000])
def test_a_copy_carries_on_exactly(tmp_path, options, cut):
    events = synthetic.item_events(PROBLEM) + synthetic.log_events(PROBLEM, 2000)
    ranker = synthetic.teach(FeedbackRanker(join_window=60, **options), events[:cut])
    ranker.save(tmp_path / "ranker")
    copies = [FeedbackRanker.load(tmp_path / "ranker"), copy.deepcopy(ranker)]
    copies.append(pickle.loads(pickle.dumps(ranker)))
    synthetic.teach(ranker, events[cut:])
    assert ranker.counts["learned"] > 1000
    for copied in copies:
        synthetic.teach(copied, events[cut:])
        assert (copied.metric, copied.lead, copied.counts) == (
            ranker.metric,
            ranker.lead,
            ranker.counts,
        )
    with pytest.raises(FormatError, match="not a saved learner"):
        OnlineITML.load(tmp_path / "ranker")


def test_format_1_opens():
    """It has 20 items of 2 features, one step, an open impression "a" and an early click on "b"."""
    ranker = FeedbackRanker.load(Path(__file__).parents[1] / "formats" / "ranker-1.safetensors")
    assert list(ranker.counts.values()) == [2, 1, 20, 1, 1, 0]
    ranker.learn_click("a", 1)
    ranker.learn_impression([0, 0], [3, 4], id="b", time=5)
    ranker.flush()
    assert list(ranker.counts.values()) == [4, 2, 20, 0, 0, 0]


@pytest.mark.parametrize(
    ("message", "teach"),
    [
        ("outside a list of 2", lambda r: r.learn_impression([1, 2], ["a", "a"], [2])),
        ("from 0, not -1", lambda r: r.learn_impression([1, 2], ["a"], [-1])),
        ("from 0, not True", lambda r: r.learn_impression([1, 2], ["a", "a"], [True, False])),
        ("clicked must be a list", lambda r: r.learn_impression([1, 2], ["a"], 0)),
        ("'gone' is unknown", lambda r: r.learn_impression([1, 2], ["gone", "never"], [0])),
        ("'gone' is unknown", lambda r: r.rerank("gone", ["a"])),
        ("zero vector", lambda r: r.learn_impression([0, 0], ["a"], [0])),
        ("zero vector", lambda r: r.add_items(["b", "c"], [[1, 1], [0, 0]])),
        ("length 3", lambda r: r.learn_impression([1, 2], [[1, 2, 3]], [0])),
        ("length 3", lambda r: r.learn_rating([1, 2, 3], "a", True)),
        ("missing value", lambda r: r.learn_rating([1, None], "a", True)),
        ("infinite", lambda r: r.add_items(["b"], [[1, np.inf]])),
        ("liked must be", lambda r: r.learn_rating([1, 2], "a", 5)),
        ("1 values for 2 rows", lambda r: r.add_items(["b"], [[1, 2], [3, 4]])),
        ("text or a whole number", lambda r: r.add_items([None], [[1, 2]])),
        ("ids must be a list", lambda r: r.remove_items("a")),
        ("a time is", lambda r: r.learn_impression([1, 2], ["a"], id="i", time="noon")),
        ("a weight", lambda r: r.learn_impression([1, 2], ["a"], [0], w=-1)),
        ("over the limit", lambda r: r.learn_impression([1, 2], ["a"] * 1001)),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(message, teach):
    ranker = FeedbackRanker(distance="cosine")
    ranker.add_items(["gone", "a"], [[1, 0], [0, 1]])
    ranker.remove_items(["gone", "never there"])
    with refused(ranker, message):
        teach(ranker)


def test_no_click_and_no_results_are_ordinary():
    ranker = FeedbackRanker(batch_size=1)
    ranker.learn_impression([1, 2], [])
    ranker.learn_impression([1, 2], [[3, 4]], [])
    ranker.add_items([], [])
    assert (ranker.rerank([1, 2], []), ranker.counts["learned"]) == ([], 0)


def test_very_wide_vectors_need_n_components_and_no_square_matrix():
    wide = np.random.default_rng(0).normal(size=(11, 100_000))
    with pytest.raises(InputError, match="set n_components"):
        FeedbackRanker().learn_impression(wide[0], wide[1:], [0])
    ranker = FeedbackRanker(n_components=4, guard=False, batch_size=2)
    for _ in range(2):
        assert not ranker.metric.components.size
        ranker.learn_impression(wide[0], wide[1:], [0])
    assert ranker.metric.components.shape == (4, 100_000)


def test_a_query_transform_is_exact_where_the_dropped_term_is_linear():
    corpus = PROBLEM.corpus / np.linalg.norm(PROBLEM.corpus, axis=1, keepdims=True)
    corpus = corpus.astype(float) / np.arange(1, 17) + 3
    metric = Metric(np.diag(np.arange(1, 17)))
    found = np.argsort(-corpus @ QueryTransform(metric, corpus)(corpus[0] + 0.01))
    assert set(found[:5]) == set(np.argsort(metric.distance(corpus[0] + 0.01, corpus))[:5])


@pytest.mark.parametrize(
    ("metric", "vectors", "message"),
    [
        (FeedbackRanker(), np.eye(2), "such as ranker.metric"),
        (FeedbackRanker().metric, np.eye(2), "still empty"),
        (Metric(np.eye(2), normalize=True), 2 * np.eye(2), "length 1"),
        (Metric(np.eye(2)), [[1, 0], [np.nan, 1]], "row 1.*missing"),
    ],
)
def test_a_query_transform_refuses_what_would_rank_wrongly(metric, vectors, message):
    with pytest.raises(InputError, match=message):
        QueryTransform(metric, vectors)


def test_the_shapes_that_pandas_and_faiss_have_are_taken():
    ranker = FeedbackRanker()
    ranker.add_items(range(100), pd.Series(list(CANDIDATES)))
    assert ranker.rerank(QUERY[None], range(100)) == ranker.rerank(QUERY, CANDIDATES)


def test_ids_as_faiss_gives_them_with_its_padding_last():
    ranker, ids = trained(), np.array([[5, -1, *range(6, 20)]])
    order = np.argsort(ranker.metric.distance(QUERY, PROBLEM.corpus[ids[0]]))
    assert ranker.rerank(QUERY, ids) == [*order[order != 1], 1]
    assert ranker.rerank(QUERY, ids + 10**6) == [0]  # As wide as a vector, and not ids.


def test_a_delisted_result_keeps_the_positions_of_the_rest():
    ranker = FeedbackRanker(batch_size=2)
    ranker.add_items(range(100), CANDIDATES)
    for clicked in ([0], [2], [0, 2]):
        ranker.learn_impression(QUERY, ["gone", 1, 2], clicked)
    assert ranker.counts["learned"] == 2
    assert ranker._metric.cross_fit.guard.curve[:, :3].round().tolist() == [[0, 2, 2], [0, 0, 2]]


def test_a_mask_of_clicks_is_refused_with_the_cure():
    ranker = FeedbackRanker(batch_size=1)
    with refused(ranker, "flatnonzero"):
        ranker.learn_impression(QUERY, CANDIDATES[:4], [0, 0, 1, 0])
    ranker.learn_impression(QUERY, CANDIDATES[:2], [1, 0])
    assert ranker.counts["learned"] == 1


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 1e3), (1e-30, 0), (1e100, 0)])
def test_known_items_come_in_the_exact_order(monkeypatch, distance, unit, offset):
    monkeypatch.setattr(cache, "_MOST_ROWS", 150)
    random = np.random.default_rng(0)
    metric = Metric(random.normal(size=(16, 16)), normalize=distance == "cosine")
    ranker, vectors = (
        FeedbackRanker(init=metric),
        unit * (PROBLEM.corpus[:400].astype(float) + offset),
    )
    vectors[1::2] = vectors[::2] * (1 + 1e-7 * random.normal(size=(200, 16)))
    ranker.add_items(range(400), vectors)
    for query in range(50):
        ids, vectors[query] = random.permutation(400)[: 100 + 2 * query], vectors[-query][::-1]
        ranker.add_items([query], vectors[query][None])
        assert ranker.rerank(vectors[query] + unit, ids) == ranker.rerank(
            vectors[query] + unit, vectors[ids]
        )


@pytest.mark.parametrize("loud", [slice(0, 14), slice(0, 4)])
def test_features_on_unequal_scales_learn_as_fast(loud):
    scales = np.ones(16, np.float32)
    scales[loud] = 10
    uneven = PROBLEM._replace(
        **{name: getattr(PROBLEM, name) * scales for name in ("corpus", "queries", "tests")}
    )
    assert uneven.ndcg(trained(uneven).metric) > PROBLEM.ndcg(trained().metric) - 0.03


def test_saving_makes_no_copy_of_the_items(tmp_path):
    ranker, vectors = FeedbackRanker(), np.ones((20_000, 384), np.float32)
    ranker.add_items(range(len(vectors)), vectors)
    tracemalloc.start()
    ranker.save(tmp_path / "ranker")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        peak < vectors.nbytes / 4
        and FeedbackRanker.load(tmp_path / "ranker").counts["items"] == 20_000
    )
