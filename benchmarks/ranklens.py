"""RankLens's real clicks, and the rankings that are compared on them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.search import HybridRanker


class Lists(NamedTuple):
    """Lists in order of time. `shown` has -1 for a film with no data, which is left out."""

    shown: NDArray
    clicked: NDArray
    user: NDArray
    embedding: NDArray
    X: NDArray


def load(folder: Path) -> Lists:
    with np.load(folder / "ranklens.npz") as file:
        data = Lists(*(file[name] for name in Lists._fields))
    clicked = data.clicked & (data.shown >= 0)
    return data._replace(clicked=clicked, embedding=data.embedding.astype(np.float32))


def ndcg(data: Lists, scores: NDArray) -> float:
    tested = (np.arange(len(scores)) >= len(scores) * 4 // 5) & data.clicked.any(axis=1)
    order = np.argsort(np.where(data.shown >= 0, -scores, np.inf), axis=1, kind="stable")
    discounts = 1 / np.log2(np.arange(2, 12))
    gains = np.take_along_axis(data.clicked, order[:, :10], axis=1)[tested] @ discounts
    return np.mean(gains / np.cumsum(discounts)[np.minimum(data.clicked[tested].sum(1), 10) - 1])


def hybrid(data: Lists, with_users: bool) -> NDArray:
    ranker, scores = HybridRanker(distance="cosine", seed=0), np.zeros(data.shown.shape)
    ranker.add_items(range(len(data.embedding)), data.embedding)
    for row, (shown, clicked, user) in enumerate(zip(*data[:3], strict=True)):
        known, user = shown >= 0, user if with_users else None
        scores[row, known] = ranker.score(None, shown[known], user=user)
        ranker.learn_impression(None, shown[known], np.flatnonzero(clicked[known]), user=user)
    return scores


def counting(data: Lists) -> NDArray:
    return _features(data)[..., 0]


def lambdamart(data: Lists) -> NDArray:
    import lightgbm

    X, learned = _features(data), len(data.shown) * 4 // 5
    model = lightgbm.LGBMRanker(
        n_estimators=300, learning_rate=0.03, num_leaves=15, min_child_samples=100, verbose=-1
    )
    rows = X.reshape(-1, X.shape[2])
    labels = data.clicked[:learned].ravel()
    model.fit(rows[: len(labels)], labels, group=[X.shape[1]] * learned)
    return model.booster_.predict(rows).reshape(X.shape[:2])


def _features(data: Lists) -> NDArray:
    """Each film's features in each list, from the lists before it."""
    vectors = [table - table.mean(axis=0) for table in (data.embedding, data.X[:, 6:])]
    counts, users, rows = np.zeros((2, len(data.X) + 1)), {}, []
    for shown, clicked, user in zip(*data[:3], strict=True):
        (clicks, times), past = counts[:, shown], users.setdefault(user, ([], []))
        columns = [(clicks + 1) / (times + 5), clicks, times, np.full(len(shown), len(past[0]))]
        for films in past:
            columns.append(np.isin(shown, films))
            for table in vectors:
                likeness = table[shown] @ table[films].T if films else np.zeros((len(shown), 1))
                columns += [likeness.mean(axis=1), likeness.max(axis=1)]
        rows.append(np.column_stack([*columns, data.X[shown]]))
        counts[:, shown] += clicked, np.ones(len(shown))
        past[0].extend(shown[clicked])
        past[1].extend(shown[~clicked & (shown >= 0)])
    return np.array(rows)
