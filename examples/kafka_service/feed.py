"""Write 10,000 "same" and "different" pairs to a topic: feed.py BROKERS TOPIC [PAIRS_A_SECOND]"""

import sys
import time

from listings import PRODUCTS, listing, random

from streamdml.kafka import produce


def pairs(rate):
    for number in range(10_000):
        one = random.integers(len(PRODUCTS))
        other = one if number % 2 else random.integers(len(PRODUCTS))
        yield {"type": "pair", "a": listing(one), "b": listing(other), "similar": one == other}
        time.sleep(1 / rate)


if len(sys.argv) < 3:
    sys.exit(__doc__)
brokers, topic, rate, *_ = [*sys.argv[1:], 50]
print(f"{produce(pairs(float(rate)), brokers=brokers, topic=topic):,} pairs sent")
