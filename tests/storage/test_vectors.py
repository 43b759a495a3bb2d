"""The test vectors of docs/formats.md. The Java example's VectorsTest checks the same ones."""

import hashlib
import json
import runpy
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from streamdml import FormatError, InputError, Metric, OnlineITML
from streamdml.base.metric import fingerprint
from streamdml.search import FeedbackRanker
from streamdml.stream.codec import decode_event
from streamdml.stream.engine import Engine

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests" / "vectors"
SEARCH_EVENTS = ("item", "impression", "click", "rating")


def vectors(name):
    return list(map(json.loads, (VECTORS / name).read_text("utf-8").splitlines()))


@pytest.mark.parametrize("vector", vectors("points.jsonl"), ids="{0[file]} {0[point]}".format)
def test_a_point_is_mapped_or_refused(vector):
    metric = Metric.load(VECTORS / vector["file"])
    event = f'{{"type": "unlabeled", "x": {vector["point"]}}}'.encode()
    if vector["mapped"] is None:
        with pytest.raises(InputError):
            metric.transform([decode_event(event).x])
    else:
        (mapped,) = metric.transform([decode_event(event).x])
        np.testing.assert_allclose(mapped, vector["mapped"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("vector", vectors("refused.jsonl"), ids="{0[file]}".format)
def test_a_file_is_refused_for_its_own_reason(vector):
    with pytest.raises(FormatError, match=vector["mentions"]):
        Metric.from_bytes((VECTORS / vector["file"]).read_bytes())


@pytest.mark.parametrize("name", ["plain", "named", "low-rank", "normalize", "typed-names"])
def test_we_write_what_the_specification_gives(name):
    data = (VECTORS / f"{name}.safetensors").read_bytes()
    script = runpy.run_path(str(ROOT / "scripts" / "make_vectors.py"))
    expected = script["metric_file"](script["MODELS"][name], format_version=3, sparse=False)
    assert Metric.from_bytes(data).to_bytes() == expected


def test_a_fingerprint_is_the_one_that_groups_have_stored():
    data = (VECTORS / "named.safetensors").read_bytes()
    assert fingerprint(Metric.from_bytes(data)) == hashlib.sha256(data).hexdigest()[:16]


class OneLine(list):
    decode = staticmethod(decode_event)


def refusals(event):
    """Give an event to a learner that takes its type, and return the reasons for refusing it."""
    reasons, line = [], json.dumps(event).encode()
    kind = event.get("type") if isinstance(event, dict) else None

    def note(_, reason):
        reasons.append(reason)

    if kind in SEARCH_EVENTS:
        ranker = FeedbackRanker(seed=0)
        ranker.add_items(["sku-1"], [[4, 4]])
        ranker.learn_impression([0, 1], [[1, 1], [2, 3]], [], id="page-1", time=1796119200)
        engine = Engine(ranker, note)
    else:
        learner = OnlineITML(seed=0)
        learner.learn_chunklet([{"a": 4, "b": 4}, {"a": 5, "b": 3}], group="g2")
        engine = Engine(learner, note)
    engine.run(OneLine([(1, line)]))
    # No online learner takes these, however well formed.
    return [reason for reason in reasons if "cannot learn from unlabeled" not in reason]


@pytest.mark.parametrize("vector", vectors("events.jsonl"), ids="{0[event]}".format)
def test_the_learners_and_the_schema_tell_valid_events(vector):
    schema = json.loads((ROOT / "docs" / "event.schema.json").read_bytes())
    assert jsonschema.Draft202012Validator(schema).is_valid(vector["event"]) == vector["valid"]
    reasons = refusals(vector["event"])
    assert (not reasons) == vector["valid"], reasons


def test_the_vectors_are_those_that_the_script_makes(tmp_path):
    runpy.run_path(str(ROOT / "scripts" / "make_vectors.py"))["write_all"](tmp_path)
    made = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    kept = {path.name: path.read_bytes() for path in VECTORS.iterdir()}
    del kept["events.jsonl"]  # It holds nothing that is computed.
    assert made == kept
