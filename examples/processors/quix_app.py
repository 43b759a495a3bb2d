"""Map a topic of points with the newest metric: quix_app.py BROKERS METRICS INPUT OUTPUT [NAME]"""

import base64
import json
import sys
from typing import Any, NamedTuple

import numpy as np
from quixstreams import Application

from streamdml import Metric
from streamdml.kafka import MetricSubscriber

BYTES: dict[str, Any] = {
    f"{part}_{way}": "bytes" for part in ("key", "value") for way in ("serializer", "deserializer")
}


class Result(NamedTuple):
    value: bytes | None
    headers: dict[str, str]


def read_point(data: bytes) -> Any:
    point = json.loads(data)
    if not isinstance(point, list | dict):
        raise ValueError("a point is an object or an array of numbers")
    if isinstance(point, dict) and "$f32" in point:
        return np.frombuffer(base64.b64decode(point["$f32"], validate=True), "<f4")
    return point


def map_point(data: bytes | None, metric: Metric, revision: int) -> Result:
    """Return the point mapped, or else as it came with the reason. Both name the revision."""
    headers = {"revision": str(revision)}
    if data is None:  # A tombstone stays one, so that an index downstream can delete its item.
        return Result(None, headers)
    try:
        (mapped,) = metric.transform([read_point(data)])
    except (ValueError, TypeError, RecursionError) as error:
        return Result(data, headers | {"reason": str(error)})
    return Result(json.dumps(mapped.tolist()).encode(), headers)


def with_headers(result: Result, key: Any, timestamp: int, headers: Any) -> list[tuple[str, Any]]:
    kept = [(name, value) for name, value in headers or () if name not in result.headers]
    return [*kept, *result.headers.items()]


def main(brokers: str, metrics: str, source: str, output: str, name: str = "default") -> None:
    def announce(_: Metric, revision: int) -> None:
        print(f"using revision {revision}", file=sys.stderr)

    print(f"waiting for a metric called {name!r} in topic {metrics}", file=sys.stderr)
    subscriber = MetricSubscriber(brokers=brokers, topic=metrics, name=name, on_metric=announce)
    with subscriber:
        subscriber.wait()  # Until then, the points wait in their topic.

        app = Application(brokers, consumer_group=f"map-{output}", auto_offset_reset="earliest")
        points = app.dataframe(app.topic(source, **BYTES))
        results = points.apply(lambda data: map_point(data, *subscriber.latest))
        results = results.set_headers(with_headers)
        mapped = results.filter(lambda result: "reason" not in result.headers)
        rejected = results.filter(lambda result: "reason" in result.headers)
        for branch, topic in ((mapped, output), (rejected, f"{output}-rejected")):
            branch.apply(lambda result: result.value).to_topic(app.topic(topic, **BYTES))
        app.run()


if __name__ == "__main__":
    if len(sys.argv) not in (5, 6):
        sys.exit(__doc__)
    main(*sys.argv[1:])
