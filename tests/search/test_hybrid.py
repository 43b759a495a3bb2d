"""What HybridRanker learns and serves. All clicks are simulated, but for RankLens's."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

from benchmarks import ranklens, shop
from streamdml import FormatError, InputError, Metric
from streamdml.kafka import consume
from streamdml.search import FeedbackRanker, HybridRanker
from streamdml.stream.codec import decode_event
from tests.helpers import interrupted, refused, saved, state_of
from tests.search import synthetic

SHOP = synthetic.small_shop()
ITEMS = np.random.default_rng(0).normal(size=(200, 8))
DAY = 86_400
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def _trained():
    return shop.teach(HybridRanker(seed=0), SHOP, SHOP.log(3000, np.random.default_rng(0)))


@pytest.fixture
def trained(_trained):
    return copy.deepcopy(_trained)


def browse(ranker, chance, count=800, items=20, users=None, query=None, seed=0, **fields):
    """Show shuffled lists. `chance` takes the items shown, and the user."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        shown, user = random.permutation(items)[:10], users and int(random.integers(users))
        clicked = np.flatnonzero(random.random(10) < chance(shown, user))
        ranker.learn_impression(query, shown, clicked, user=user, **fields)
    return ranker


def liking(item):
    return lambda shown, _: np.where(shown == item, 0.6, 0.1)


def by_taste(shown, user):
    return np.where(ITEMS[shown, 0] * (user % 2 - 0.5) > 0.2, 0.5, 0.03)


def with_tastes(**options):
    ranker = HybridRanker(seed=0, **options)
    ranker.add_items(range(len(ITEMS)), ITEMS)
    return browse(ranker, by_taste, items=200, users=40)


def test_it_starts_as_the_users_own_order():
    ranker, scores = HybridRanker(), [0.5, 9, 0.5, -3]
    assert ranker.rerank([0] * 8, ITEMS[:4], scores=scores) == [1, 0, 2, 3]
    assert ranker.score(None, list("abcd"), scores=scores).tolist() == scores
    assert ranker.rerank([0] * 8, ITEMS[:4]) == [0, 1, 2, 3]
    assert ranker.rerank(None, []) == []


def test_it_beats_production_on_its_traffic_and_on_unasked_queries(trained):
    assert min(SHOP.changes(shop.scored(trained, SHOP))) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_clicks_that_say_nothing_leave_the_users_order(seed):
    site = SHOP._replace(chances=np.full_like(SHOP.chances, 0.2))
    ranker = shop.teach(HybridRanker(seed=0), site, site.log(2000, np.random.default_rng(seed)))
    assert np.array_equal(shop.scored(ranker, site), site.scores)


def test_scores_may_be_in_any_unit(trained):
    site = SHOP._replace(scores=SHOP.scores * 1e-6 + 5)
    ranker = shop.teach(HybridRanker(seed=0), site, site.log(3000, np.random.default_rng(0)))
    np.testing.assert_allclose(
        (shop.scored(ranker, site) - 5) * 1e6, shop.scored(trained, SHOP), atol=1e-3
    )


def test_the_explained_terms_add_up_and_a_pinned_result_stays_first(trained):
    asked, scores = (SHOP.queries[0], SHOP.candidates[0]), SHOP.scores[0].copy()
    scores[40] = 1e9
    terms = trained.explain(*asked, scores=scores)
    assert list(terms) == ["own", "distance", "appeal", "memory", "taste"]
    assert np.array_equal(terms["own"], scores) and terms["appeal"].any()
    np.testing.assert_allclose(sum(terms.values()), trained.score(*asked, scores=scores))
    assert trained.rerank(*asked, scores=scores)[0] == 40


def test_a_new_item_is_in_the_middle_of_those_with_its_score():
    ranker = browse(HybridRanker(seed=0), lambda shown, _: np.where(shown < 10, 0.4, 0.05))
    assert ranker.rerank(None, [*range(20), "new"]).index(20) == 10


def test_memory_is_for_the_query_or_its_key():
    ranker = HybridRanker(seed=0)
    for turn in range(10):
        browse(ranker, liking(3), 30, query=ITEMS[0], seed=turn)
        browse(ranker, liking(7), 30, query=ITEMS[1 + turn], seed=turn, query_key="boots")
    assert ranker.rerank(ITEMS[0], [7, 3]) == [1, 0]
    assert ranker.rerank(ITEMS[99], [3, 7], query_key="boots") == [1, 0]
    assert not ranker.explain(ITEMS[99], [3, 7])["memory"].any()


def test_results_that_come_as_vectors_are_counted_too():
    ranker, random = HybridRanker(seed=0), np.random.default_rng(0)
    for _ in range(500):
        shown = random.permutation(20)[:10]
        clicked = np.flatnonzero(random.random(10) < liking(7)(shown, None))
        ranker.learn_impression(None, ITEMS[shown], clicked)
    assert ranker.rerank(None, ITEMS[:20])[0] == 7


def test_a_taste_takes_effect_while_its_impression_still_waits():
    ranker, ends = with_tastes(), ITEMS[:, 0].argsort()
    assert ranker.rerank(None, ends[[0, -1]], user=1) == [1, 0]
    assert ranker.rerank(None, ends[[-1, 0]], user=2) == [1, 0]
    ranker.learn_impression(None, [*ends[:9], ends[-1]], user="new", id="page", time=0)
    assert not ranker.explain(None, ends, user="new")["taste"].any()
    ranker.learn_click("page", item=ends[-1], time=1)
    tastes = ranker.explain(None, ends, user="new")["taste"]
    assert tastes[-50:].mean() > 0 > tastes[:50].mean()


def test_a_forgotten_user_leaves_no_taste_and_no_query():
    ranker, secret = with_tastes(), np.full(8, 0.123456789)
    ranker.learn_impression(secret, [1, 2], [0], user=1, id="page", time=0)
    ranker.learn_impression(secret, [3, 4], [0], user=1)
    assert secret.tobytes() in saved(ranker)
    ranker.apply(decode_event(b'{"type": "forget", "user": 1}'), 1)
    ranker.forget([2, "never seen"])
    ranker.learn_click("page", 1, time=1)
    ranker.flush()
    assert secret.tobytes() not in saved(ranker) and ranker.counts["users"] == 38
    tastes = [ranker.explain(None, range(9), user=user)["taste"].any() for user in (1, 2, 3)]
    assert tastes == [False, False, True]


@pytest.mark.parametrize("wrong", [5, 8, 100])
def test_counts_fade_but_not_by_a_few_wrong_dates(wrong):
    def appeal():
        return ranker.explain(None, [7])["appeal"][0]

    ranker = browse(HybridRanker(seed=0, half_life=DAY), liking(7), time=0)
    before = appeal()
    for time in [9e10] * wrong + [0] * 20:
        ranker.learn_impression(None, ["other"], time=time)
    assert appeal() == pytest.approx(before) and before > 0
    for time in range(400):  # long enough for the counts to be rescaled
        ranker.learn_impression(None, ["other"], time=time * DAY)
    assert abs(appeal()) < 1e-9
    assert browse(ranker, liking(3), 100, time=400 * DAY).rerank(None, range(20))[0] == 3


@pytest.mark.slow
def test_counts_outlast_a_run_of_wrong_dates_and_fade_after_a_long_pause():
    ranker = browse(HybridRanker(seed=0, half_life=DAY), liking(7), time=0)
    before = ranker.explain(None, [7])["appeal"][0]
    for time in [365 * DAY] * 300 + [0] * 300:
        ranker.learn_impression(None, ["other"], time=time)
    assert ranker.explain(None, [7])["appeal"][0] == pytest.approx(before, rel=0.02)
    for _ in range(25_000):
        ranker.learn_impression(None, ["other"], time=365 * DAY)
    assert abs(ranker.explain(None, [7])["appeal"][0]) < 0.05 * before


def test_queries_and_users_are_bounded():
    ranker, sizes = HybridRanker(max_queries=20, max_users=10, batch_size=10), []
    for number in range(600):
        ranker.learn_impression(None, range(5), [number % 5], user=number, query_key=number)
        sizes.append(sum(each.nbytes for each in state_of(ranker).arrays.values()))
    assert (ranker.counts["queries"], ranker.counts["users"]) == (20, 10)
    assert max(sizes[300:]) == max(sizes[:100])


def test_a_heavier_click_counts_more_up_to_a_bound():
    def appeal(w):
        ranker = copy.deepcopy(usual)
        ranker.learn_impression(None, ["new", 1], id="page")
        ranker.learn_click("page", item="new")
        ranker.learn_click("page", item="new", w=w)
        ranker.flush()
        return ranker._scoring._counts.items["new"].real

    usual = browse(HybridRanker(seed=0), liking(7), 100)
    assert appeal(5) == pytest.approx(5 * appeal(1), rel=0.01)
    assert appeal(1e30) == pytest.approx(20 * appeal(1), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("queries", [1, 300])
def test_a_bot_does_not_move_everyones_ranking(trained, is_trained, queries):
    ranker = trained if is_trained else HybridRanker(seed=0)
    ranker.add_items(range(len(SHOP.items)), SHOP.items)
    before, target = shop.scored(ranker, SHOP), SHOP.candidates[0, 30]
    for turn in range(1000):
        query = turn % queries
        shown, scores = [*SHOP.candidates[query, :9], target], SHOP.scores[query, :10]
        ranker.learn_impression(SHOP.queries[query], shown, [9], scores=scores, user="bot")
    after = shop.scored(ranker, SHOP)
    assert (after[0] > after[0, 30]).sum() >= (before[0] > before[0, 30]).sum() - 10
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.99


def test_a_few_busy_users_are_all_heard():
    assert browse(HybridRanker(seed=0), liking(7), users=3).counts["learned"] > 400


def searches(ranker, start, stop):
    for number in range(start, stop):
        query = number % 50
        fields = {"scores": SHOP.scores[query, :10], "user": number % 30, "time": number}
        shown = [*SHOP.candidates[query, :9].tolist(), "delisted"]
        ranker.learn_impression(SHOP.queries[query], shown, id=number, **fields)
        ranker.learn_click(number + 1, number * 7 % 10, time=number, w=1 + number % 2)
    return ranker


def test_a_copy_carries_on_exactly(tmp_path):
    ranker = HybridRanker(join_window=20, batch_size=30, guard=False, max_queries=40)
    ranker.add_items(range(len(SHOP.items)), SHOP.items)
    searches(ranker, 0, 170).save(tmp_path / "ranker")
    copies = HybridRanker.load(tmp_path / "ranker"), pickle.loads(pickle.dumps(ranker))
    shop.scored(ranker, SHOP)  # Readers have no say.
    assert len({saved(searches(each, 170, 300)) for each in (ranker, *copies)}) == 1
    with pytest.raises(FormatError, match="HybridRanker"):
        FeedbackRanker.load(tmp_path / "ranker")


def test_a_copy_with_an_init_serves_its_first_metric_at_the_same_step():
    ranker = HybridRanker(init=Metric(np.eye(8)), join_window=1, batch_size=5, guard=False)
    ranker.add_items(range(len(SHOP.items)), SHOP.items)
    copied = copy.deepcopy(ranker)
    assert searches(copied, 0, 12).metric == searches(ranker, 0, 12).metric != ranker.init


def with_every_part():
    ranker = HybridRanker(join_window=5, batch_size=10, guard=False, seed=0)
    ranker.add_items(range(len(SHOP.items)), SHOP.items)
    return searches(ranker, 0, 60)


@pytest.mark.parametrize("version", [3, 4])
def test_a_saved_ranker_opens_whole(version):
    """Each was made by `with_every_part()`, and then gave these figures."""
    ranker = HybridRanker.load(FORMATS / f"hybrid-{version}.safetensors")
    assert list(ranker.counts.values()) == [50, 8, 300, 9, 1, 0, 48, 30]
    asked = {"candidates": SHOP.candidates[0], "scores": SHOP.scores[0], "user": 1}
    terms = ranker.explain(SHOP.queries[0], **asked)
    terms["taste"] = ranker.explain(None, **asked)["taste"]  # It counts skips, as only a feed does.
    sizes = [np.abs(term).sum() for term in terms.values()]
    np.testing.assert_allclose(sizes, [79.953, 5.4595, 0, 0, 2.1109], rtol=1e-3)
    # What waited is learned later, alike from either version.
    other = HybridRanker.load(FORMATS / f"hybrid-{7 - version}.safetensors")
    one, two = (searches(each, 60, 90).score(SHOP.queries[0], **asked) for each in (ranker, other))
    np.testing.assert_allclose(one, two, rtol=1e-6)
    assert ranker.counts["learned"] > 50 + 9


def test_a_pickle_may_name_the_module_that_it_once_had():
    pickled = pickle.dumps(ranker := with_every_part(), protocol=0)
    assert b"cstreamdml.search\n" in pickled
    old = pickled.replace(b"cstreamdml.search\n", b"cstreamdml.search.hybrid\n")
    assert saved(pickle.loads(old)) == saved(ranker)


@pytest.mark.slow
def test_after_an_interrupt_it_saves_loads_and_learns(tmp_path):
    for line in range(0, 4000, 37):
        ranker = HybridRanker(join_window=1, batch_size=2, guard=False, max_users=2)
        ranker.add_items(range(len(SHOP.items)), SHOP.items)
        interrupted(lambda: searches(ranker, 0, 6), line)  # noqa: B023
        ranker.save(tmp_path / "ranker")
        loaded = searches(HybridRanker.load(tmp_path / "ranker"), 10, 16)
        assert loaded.counts["learned"] >= 2 and loaded.rerank(SHOP.queries[0], [0], user=1) == [0]


def test_format_2_opens():
    """It was made by `with_tastes(join_window=60)`, and has an open impression "page"."""
    ranker = HybridRanker.load(FORMATS / "hybrid-2.safetensors")
    assert ranker.rerank(None, ITEMS[:, 0].argsort()[[0, -1]], user=1) == [1, 0]
    ranker.learn_click("page", item=2)
    assert (ranker.counts["users"], ranker.counts["waiting_impressions"]) == (40, 1)


@pytest.mark.parametrize(
    ("message", "scores"),
    [
        ("finite", [1, np.nan]),
        ("finite", [1, np.inf]),
        ("3 scores for 2", [1, 2, 3]),
        ("list of numbers", ["1", "2"]),
        ("list of numbers", 1),
    ],
)
def test_bad_scores_are_refused(message, scores):
    ranker = HybridRanker()
    with refused(ranker, message):
        ranker.learn_impression([0, 1], ["a", "b"], [0], scores=scores)
    with refused(ranker, message):
        ranker.rerank(None, ["a", "b"], scores=scores)


def test_a_null_score_is_like_those_beside_it():
    ranker = HybridRanker()
    assert ranker.score(None, [1, 2, 3, 4], scores=[4, None, 2, None]).tolist() == [4, 3, 2, 2]
    assert ranker.rerank(None, [1, 2], scores=[None, None]) == [0, 1]


def test_a_group_is_refused_by_name():
    with pytest.raises(InputError, match=r"HybridRanker .* cannot learn in a group"):
        consume(HybridRanker(), brokers="127.0.0.1:1", topics="t", group="g", state_topic="s")


@pytest.mark.slow
def test_real_clicks(data_folder):
    data = ranklens.load(data_folder)
    counted = ranklens.ndcg(data, ranklens.counting(data))
    assert ranklens.ndcg(data, ranklens.hybrid(data, with_users=True)) >= counted + 0.015


@pytest.mark.slow
def test_it_beats_counting_on_shop_traffic(data_folder):
    site = shop.from_banking77(data_folder, "boosted", 0.7, 0)
    log = site.log(20_000, np.random.default_rng(0))
    ranker = shop.teach(HybridRanker(distance="cosine", seed=0), site, log)
    counted = [site.changes(shop.counting(site, log, each))[0] for each in (False, True)]
    assert min(site.changes(shop.scored(ranker, site))) > max(counted) > 0.05


def test_a_crawler_with_other_scores_changes_no_unit(trained):
    def scores_after(count):
        ranker = copy.deepcopy(trained)
        for id in range(count):
            ranker.learn_impression(None, [1, 2], scores=[1e3, 0], user="bot", id=id, time=0)
        return ranker.score(SHOP.queries[0], SHOP.candidates[0], scores=SHOP.scores[0])

    assert np.array_equal(scores_after(30), scores_after(500))


def test_a_new_item_counts_as_an_average_one_when_its_own_order_is_shown():
    random, ranker = np.random.default_rng(0), HybridRanker(seed=0)
    chances = random.uniform(0.02, 0.3, 60)
    for _ in range(3000):
        found = random.permutation(60)[:30]
        shown = found[ranker.rerank(None, found)[:10]]
        ranker.learn_impression(None, shown, np.flatnonzero(random.random(10) < chances[shown]))
    assert 20 <= ranker.rerank(None, [*range(60), "new"]).index(60) <= 40


def test_a_row_of_ids_is_ids_and_a_querys_text_gets_the_cure():
    assert len(HybridRanker().rerank(np.ones((1, 8)), np.arange(8)[None])) == 8
    with pytest.raises(InputError, match="query_key"):
        HybridRanker().rerank("red shoes", ["a"])
