"""Match products between two shops, from pairs of titles that were judged to match or not."""

import numpy as np
from river import feature_extraction

from streamdml import SparseMetric

random = np.random.default_rng(0)
KINDS = [("tv", "television"), ("laptop", "notebook"), ("phone", "mobile"), ("fridge", "cooler")]
BRANDS = ["north", "south", "east", "west", "upper", "lower"]
FILLERS = ["new", "sale", "boxed", "genuine", "offer", "original", "warranty", "stock"]


def title(product: tuple[int, int], shop: int) -> str:
    """Synthetic: each shop has its own word for a kind of product, and adds words that sell."""
    brand, kind = product
    return " ".join([BRANDS[brand], KINDS[kind][shop], *random.choice(FILLERS, 3)])


words, pairs = feature_extraction.TFIDF(), []
for _ in range(4000):
    one, other = ((random.integers(len(BRANDS)), random.integers(len(KINDS))) for _ in range(2))
    other = one if random.random() < 0.06 else other  # About one pair in ten matches.
    titles = title(one, 0), title(other, 1)
    for each in titles:
        words.learn_one(each)
    pairs.append((*map(words.transform_one, titles), one == other))

model = SparseMetric(seed=0)
model.learn_pairs(*zip(*pairs[:3000], strict=True))

A, B, matches = map(np.array, zip(*pairs[3000:], strict=True))
cosines = np.array([sum(a[n] * b.get(n, 0) for n in a) for a, b in zip(A, B, strict=True)])


def f1(found: np.ndarray) -> float:
    return 2 * (found & matches).sum() / (found.sum() + matches.sum())


print(f"F1 of the cosine, at its best threshold: {max(f1(cosines >= c) for c in cosines):.1%}")
print(f"F1 of SparseMetric: {f1(model.predict_pairs(list(A), list(B)) > 0.5):.1%}")
