"""HybridRanker, the guards of both rankers, and the estimate from a log."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import clicks, ranklens, shop
from benchmarks.clicks import SHOWN, Problem
from benchmarks.measures import Table
from streamdml.evaluation import evaluate
from streamdml.search import FeedbackRanker, HybridRanker
from tests.search.simulated import simulated_estimate

SEEDS = range(3)


def real_clicks(folder: Path) -> Table:
    """Real clicks.

    Metarank's RankLens (CC BY-SA 4.0) has 9,800 shuffled lists of 24 films, in which paid crowd
    workers marked those that they like. There are no queries. A film's vector is the MiniLM
    embedding of its description. Each list is ranked and then learned, and the table has the mean
    nDCG@10 of the last fifth. Counting ranks by (clicks + 1) / (times shown + 5).

    LightGBM's LambdaMART is trained once, on the first four fifths, with 300 trees. Its features
    are always up to date: a film's counts and its 25 columns, and from the user's earlier lists
    their clicks on it and its likeness to the films that they clicked and skipped.
    """
    data = ranklens.load(folder)
    yield ["", "nDCG@10"]
    for name, scores in {
        "The logged order": np.zeros(data.shown.shape),
        "Counting clicks": ranklens.counting(data),
        "`HybridRanker`, without `user`": ranklens.hybrid(data, with_users=False),
        "`HybridRanker`": ranklens.hybrid(data, with_users=True),
        "LambdaMART": ranklens.lambdamart(data),
    }.items():
        yield [name, f"{ranklens.ndcg(data, scores):.3f}"]


def shop_traffic(folder: Path) -> Table:
    """Shop traffic.

    The change in expected clicks against the ranking in production, after 50,000 **simulated**
    searches. Of Banking77's training rows, 5,000 are items, and 5,003 are queries that are asked
    with shares of 1/rank. Another 1,000 queries are never asked. Each item has a hidden appeal of
    `exp(s·z - s²/2)`, where z is standard normal. Production scores by cosine ("vector"), by its
    mean with BM25 ("hybrid"), or by that plus a noisy measure of the appeal ("boosted"), in
    standard deviations. It shows its top 10, and its top 100 are reranked. Users read from the
    top, and click with a chance of the appeal times 0.06 for the query's class, or else 0.006. They
    read on with 0.85, and leave after a click with 0.7.

    Counting adds `log((clicks + 3) / (expected clicks + 3))` to production's score. The last column
    is for the queries that were never asked, and the others are for the traffic.
    """
    yield ["", "s", "seed", "counting by item", "by query and item", "`HybridRanker`", "unasked"]
    for kind, deviation in shop.TRAFFIC:
        for seed in SEEDS:
            site = shop.from_banking77(folder, kind, deviation, seed)
            log = site.log(50_000, np.random.default_rng([seed, 1]))
            ranker = shop.teach(HybridRanker(distance="cosine", seed=0), site, log)
            counted = [site.changes(shop.counting(site, log, each))[0] for each in (False, True)]
            changes = *counted, *site.changes(shop.scored(ranker, site))
            yield [kind, f"{deviation:g}", str(seed), *(f"{change:+.1%}" for change in changes)]


def respelled(folder: Path) -> Table:
    """Queries in several spellings.

    157 of Cranfield's queries are asked 20,000 times with shares of 1/rank, in **synthetic**
    spellings that drop a word or a letter, and with no `query_key`. The **simulated** users are
    [those above](#shop_traffic), and click with 0.15 if a result is relevant and 0.015 if not. They
    see the ranker's order of cosine's top 100. The table has nDCG@10 on the other 68 queries, where
    what the ranker learned of the 157 can only mislead it.
    """
    yield ["spellings", "seed", "cosine", "`FeedbackRanker`", "`HybridRanker`", "with no guard"]
    with np.load(folder / "cranfield_spellings.npz") as file:
        spellings = file["queries"].astype(np.float32)
    for count in (1, 3, 8):
        for seed in SEEDS:
            problem = clicks.load(folder, "cranfield", seed)
            own = spellings[clicks.nearest(spellings[:, 0], problem.queries, count=1)[:, 0], :count]
            options = {"distance": "cosine", "seed": 0}
            rankers = FeedbackRanker(**options), HybridRanker(**options)
            scores = [problem.ndcg()] + [
                ask_in_spellings(ranker, problem, own, seed)
                for ranker in (*rankers, FeedbackRanker(guard=False, **options))
            ]
            yield [str(count), str(seed), *(f"{score:.3f}" for score in scores)]


def ask_in_spellings(
    ranker: FeedbackRanker, problem: Problem, spellings: np.ndarray, seed: int, times: int = 20_000
) -> float:
    """Teach a ranker, which reorders each list as it stood 500 searches ago. Return its nDCG."""
    random, (queries, count, width) = np.random.default_rng(seed), spellings.shape
    asked, corpus = spellings.reshape(-1, width), problem.corpus
    ranker.add_items(range(len(corpus)), corpus)
    found = clicks.nearest(corpus, np.vstack([asked, problem.tests]), count=shop.RERANKED)
    for _ in range(times // 500):
        query = random.choice(queries, 500, p=shop.shares_by_rank(queries))
        rows = query * count + random.integers(count, size=500)
        lists = {row: found[row][ranker.rerank(asked[row], found[row])] for row in set(rows)}
        shown = np.array([lists[row][:SHOWN] for row in rows])
        chances = np.where(problem.relevant[query[:, None], shown], 0.15, 0.015)
        for row, results, clicked in zip(
            rows, shown, shop.reading_down(chances, random), strict=True
        ):
            ranker.learn_impression(asked[row], results, np.flatnonzero(clicked))
    tests = zip(problem.tests, found[len(asked) :], strict=True)
    return problem.ndcg_of(np.array([each[ranker.rerank(query, each)] for query, each in tests]))


def real_judgments(folder: Path) -> Table:
    """Real judgments.

    A sample of The Home Depot's Product Search Relevance has 4,962 grades from 1 to 3, for 557
    queries, as MiniLM embeddings. `FeedbackRanker` gets the grades of four fifths of the queries,
    once each, as ratings: a like above the median grade, and else a dislike. The table has the
    share of the other queries' unequal pairs that it orders rightly, over five folds.
    """
    with np.load(folder / "homedepot_sample.npz") as file:
        queries, documents = (file[name].astype(np.float32) for name in ("queries", "docs"))
        judged = pd.DataFrame(file["qrels"], columns=["query", "item"]).assign(grade=file["grade"])
    judged["liked"] = judged.grade > judged.grade.median()
    yield ["", "pairs in the right order", "folds in which a new metric is served"]
    for name, guard in (("Cosine", None), ("`FeedbackRanker`", True), ("With no guard", False)):
        rights, served = [], 0
        for fold in range(5):
            ranker = FeedbackRanker(distance="cosine", guard=guard is not False, seed=0)
            ranker.add_items(range(len(documents)), documents)
            taught = judged[(judged["query"] % 5 != fold) & (guard is not None)]
            for row in taught.sample(frac=1, random_state=0).itertuples():
                ranker.learn_rating(queries[row.query], row.item, row.liked)
            served += ranker.counts["switches"] > 0
            for query, own in judged[judged["query"] % 5 == fold].groupby("query"):
                grades = own.grade.to_numpy()[ranker.rerank(queries[query], own["item"].tolist())]
                gaps = np.subtract.outer(grades, grades)[np.triu_indices(len(grades), 1)]
                rights += list(gaps[gaps != 0] > 0)
        yield [name, f"{np.mean(rights):.1%}", str(served)]


def real_grades(folder: Path) -> Table:
    """Real clicks and real grades.

    NAVER's CLARA 2 has lists of ten ids, their clicks, and graded judgments. Lists that repeat a
    result are left out. Each list is ranked and then learned, with its `query_key`. The table has
    the mean nDCG@10 of the last fifth, with a gain of 2^grade - 1, and what `evaluate` says of the
    log. Counting adds `log((clicks + 3) / (expected clicks + 3))`, by query and item, to the
    logarithm of the position's click rate.
    """
    with np.load(folder / "clicks_clara2.npz") as file:
        is_kept = [len(set(each)) == len(each) for each in file["shown"].tolist()]
        queries, shown, clicked, grades = (
            file[name][is_kept] for name in ("query", "shown", "clicked", "grade")
        )
    gains, discounts = 2.0 ** grades.clip(0) - 1, 1 / np.log2(np.arange(2, 12))
    best, tested = -np.sort(-gains) @ discounts, np.arange(len(shown)) >= len(shown) * 4 // 5

    def ndcg(orders: Any) -> str:
        found = np.take_along_axis(gains, np.array(orders), axis=1) @ discounts
        return f"{np.mean(found[tested & (best > 0)] / best[tested & (best > 0)]):.4f}"

    yield ["", "nDCG@10", "`evaluate`"]
    yield ["The logged order", ndcg([range(10)] * len(shown)), ""]
    orders, counts, rates = [], defaultdict(lambda: np.full(2, 3.0)), np.ones(10)
    for seen, (query, ids, chosen) in enumerate(zip(queries, shown, clicked, strict=True), 10):
        own = [counts[query, id] for id in ids]
        orders.append(np.argsort(-rates * [c / e for c, e in own], kind="stable"))
        for pair, more in zip(own, np.c_[chosen, rates / seen], strict=True):
            pair += more
        rates += chosen
    yield ["Counting clicks", ndcg(orders), ""]
    for name, scores in (("ranks as scores", list(range(0, -10, -1))), ("no scores", None)):
        ranker, orders, log = HybridRanker(seed=0), [], []
        for query, ids, chosen in zip(queries.tolist(), shown.tolist(), clicked, strict=True):
            context = {"scores": scores, "query_key": query}
            orders.append(ranker.rerank(None, ids, **context))
            log.append({"results": ids, "clicked": np.flatnonzero(chosen).tolist()} | context)
            ranker.learn_impression(None, **log[-1])
        said = evaluate(each | {"type": "impression"} for each in log).ranker["all"]
        yield [f"`HybridRanker`, with {name}", ndcg(orders), f"{said}: {said.verdict}"]


def interval_coverage(folder: Path, logs: int = 100) -> Table:
    """How often the interval is right.

    Each **simulated** log has 4,000 searches, over 60 items with a hidden appeal, which varies more
    in the last row. Under the position model, a result is seen with a chance of 1/√rank. In the
    cascade, users read on with 0.95, and leave after a click. Production's order knows something of
    each result, and logs either that knowledge or the negated ranks. The true change is that in
    expected clicks, under the order of a ranker that has learned the same part of the log.
    """
    yield [
        "users",
        "scores",
        "logs",
        "mean true change",
        "covered",
        "found a gain",
        "cannot decide",
    ]
    kinds = [(*each, 0.7, logs) for each in itertools.product((False, True), repeat=2)]
    for cascade, ranks, spread, count in [*kinds, (False, False, 1.5, logs // 5)]:
        options: Any = {"cascade": cascade, "ranks": ranks, "spread": spread}
        runs = [simulated_estimate(seed, **options) for seed in range(count)]
        undecided = sum(lift.verdict == "cannot decide" for lift, _ in runs)
        covered = sum(lift.low <= true <= lift.high for lift, true in runs)
        gains = sum(lift.verdict == "gain" for lift, _ in runs)
        names = "cascade" if cascade else "by position", "ranks" if ranks else "real"
        figures = covered, gains, undecided
        yield [
            *names,
            str(count),
            f"{np.mean([true for _, true in runs]):+.1%}",
            *map(str, figures),
        ]
