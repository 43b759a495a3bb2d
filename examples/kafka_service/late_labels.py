"""Send synthetic orders and their late labels, and score the answers.

    late_labels.py BROKERS [ORDERS [A_SECOND]]

It needs: streamdml consume --topic orders,returns --predictions answers
"""

import json
import random
import sys
import threading
import time
import uuid
from collections import deque

from kafka import KafkaConsumer

from streamdml.kafka import produce

DELAY = 200  # orders between one and its label
NOTES = "a gift for", "a second one for", "not sure of the size for", "needed this week for"
brokers, count, rate = sys.argv[1:] + ["localhost:9092", 3000, 100][len(sys.argv) - 1 :]
count, rate, labels = int(count), float(rate), {}


def orders(due):
    for _ in range(count):
        note, price = random.choice(NOTES), round(random.lognormvariate(4, 0.7), 2)
        x = {"note": f"{note} a friend of mine", "price": price, "shop": random.choice("ABC")}
        is_returned = ("size" in note or price > 90) != (random.random() < 0.05)
        labels[id := uuid.uuid4().hex] = "returned" if is_returned else "kept"
        yield {"type": "predict", "id": id, "x": x}
        due.append(id)
        time.sleep(1 / rate)


def returns(due):
    for _ in range(count - DELAY):
        while len(due) <= DELAY:
            time.sleep(0.01)
        yield {"type": "label", "id": (id := due.popleft()), "y": labels[id]}


due, senders = deque(), []
for topic, events in (("orders", orders(due)), ("returns", returns(due))):
    options = {"brokers": brokers, "topic": topic}
    senders.append(threading.Thread(target=produce, args=[events], kwargs=options, daemon=True))
    senders[-1].start()

answers = KafkaConsumer(bootstrap_servers=brokers, auto_offset_reset="earliest")
seen, recent = 0, []
answers.subscribe(["answers"])
for record in answers:
    if (answer := json.loads(record.value))["id"] in labels:
        seen += 1
        recent.append((answer["prediction"], labels[answer["id"]]))
        if len(recent) == 500 or seen == count:
            right = sum(said == y for said, y in recent) / len(recent)
            kept = sum(y == "kept" for _, y in recent) / len(recent)
            print(f"{seen:,} answers: {right:.0%} right, against {kept:.0%} for 'kept'", flush=True)
            recent = []
        if seen == count:
            break
for sender in senders:
    sender.join()
