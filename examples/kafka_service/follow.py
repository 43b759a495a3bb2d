"""Search with each metric as it is published: follow.py BROKERS TOPIC"""

import contextlib
import sys

import numpy as np
from listings import PRODUCTS, listing

from streamdml import Metric
from streamdml.kafka import MetricSubscriber


def report(name, metric):
    found = metric.pairwise(queries, catalog).argmin(axis=1)
    print(f"{name}: {np.mean(found == products):.1%} find their own product", flush=True)


if len(sys.argv) != 3:
    sys.exit(__doc__)
products = range(len(PRODUCTS))
catalog, queries = ([listing(product) for product in products] for _ in range(2))
report("Euclidean", Metric(np.eye(12)))

subscriber, revision = MetricSubscriber(brokers=sys.argv[1], topic=sys.argv[2]), 0
with subscriber, contextlib.suppress(KeyboardInterrupt):
    while True:
        subscriber.wait(revision=revision + 1)
        metric, revision = subscriber.latest
        report(f"Revision {revision}, after {metric.events:,} pairs", metric)
