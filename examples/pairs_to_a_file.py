"""Learn from "same" and "different" alone, save the metric, and use it elsewhere."""

import numpy as np

from streamdml import Metric, OnlineITML

random = np.random.default_rng(0)
products = random.normal(size=(200, 4))


def listing(product):
    """Synthetic: four numbers that describe the product, and eight that are noise."""
    return np.concatenate([random.normal(products[product], 0.1), random.normal(size=8)])


model = OnlineITML(seed=0)
for one, other in random.integers(len(products), size=(2000, 2)):
    model.learn_pair(listing(one), listing(one), similar=True)
    model.learn_pair(listing(one), listing(other), similar=one == other)
model.metric.save("listings.safetensors")

catalog, queries = ([listing(product) for product in range(len(products))] for _ in range(2))
for name, metric in [
    ("Euclidean", Metric(np.eye(12))),
    ("Learned", Metric.load("listings.safetensors")),
]:
    found = metric.pairwise(queries, catalog).argmin(axis=1)
    print(f"{name}: {np.mean(found == range(len(products))):.1%} find their own product")
