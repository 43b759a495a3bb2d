"""Synthetic data, and ways to drive and compare models."""

import contextlib
import itertools
import json
import linecache
import pickle
import sys
from collections import Counter

import numpy as np
import pytest

import streamdml
from streamdml import InputError, OnlineITML, SparseMetric
from streamdml.base.model.counts import Counts
from streamdml.base.model.saving import whole_state
from streamdml.base.model.summary import Round
from streamdml.base.storage import State
from streamdml.online.classifier import Classifier
from streamdml.online.group import sample
from streamdml.online.learner import core_of
from streamdml.online.peers import PeerRows
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from streamdml.stream.log import Logged
from streamdml.stream.polled import Polled

# Whatever is exported gets the tests that learners share.
_EXPORTED = [getattr(streamdml, name) for name in streamdml.__all__]
LEARNERS = [kind for kind in _EXPORTED if issubclass(kind, Classifier) and kind is not SparseMetric]
SINGLE = [kind for kind in LEARNERS if core_of(kind()).guard is None]
STEPWISE = [kind for kind in SINGLE if hasattr(kind(), "learning_rate")]


def blobs(rows=600, noise=4, seed=0):
    """Four classes at the corners of a square in the last two columns, after `noise` others."""
    random = np.random.default_rng(seed)
    y = random.integers(4, size=rows)
    X = random.normal(size=(rows, noise + 2))
    X[:, -2:] += 4 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[y]
    return X, y


def turned_blobs(rows):
    """With loud noise in every column, so that no scaling of the columns helps."""
    X, y = blobs(rows, noise=10)
    X[:, :10] *= 5
    return X @ np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12))).Q, y


def wide_pairs(count, width=66, seed=0):
    """Pairs of blobs, wide enough for ITML's blocks, and whether each is of one class."""
    X, y = blobs(2 * count, width - 2, seed)
    return X[:count], X[count:], y[:count] == y[count:]


def topics(rows):
    """Texts as counts: 2 of their class's 12 words, and 10 of the 50 that all four classes use."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=rows).tolist()
    words = (
        np.r_[12 * y + random.integers(12, size=2), random.integers(50, 100, 10)] for y in labels
    )
    return [dict(Counter(f"w{word}" for word in row)) for row in words], labels


def waves(rows):
    """A smooth target of two directions among eight columns, with noise of 0.1."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 8))
    return X, np.sin(X[:, 0] + X[:, 1]) + 0.7 * X[:, 2] + 0.1 * random.normal(size=rows)


def dicts(X):
    return [{f"f{j}": value for j, value in enumerate(row)} for row in X.tolist()]


def predictions(model, points, labels):
    """Predict, then learn, row by row."""
    predicted = []
    for x, y in zip(points, labels, strict=True):
        predicted.append(model.predict_one(x))
        model.learn_one(x, y)
    return predicted


def accuracy(model, points, labels):
    return np.mean(
        [p == y for p, y in zip(predictions(model, points, labels), labels, strict=True)]
    )


def trained(learner, rows=200, **options):
    model = learner(seed=0, **options)
    X, y = blobs(rows)
    model.learn_many(dicts(X), y)
    return model


def takes(learner, kind):
    return kind in learner.traits.takes


def with_new_feature(model):
    core = core_of(model)
    core.set_features(core.schema.features_with([{"new": 1}]))


def with_peer_rows(model, rows, labels):
    core = core_of(model)
    peers = PeerRows(core.schema.features, rows, labels, np.ones(len(rows)), [0] * len(rows))
    sample.insert(core, core.embedding, peers)


def state_of(learner):
    return whole_state(learner)


def saved(learner):
    """The bytes that `save` would write."""
    return learner.traits.format.pack(state_of(learner))


def saved_learning(learner):
    """The same, less the notes of what it has been asked to predict."""
    values, arrays = state_of(learner)
    values = {key: value for key, value in values.items() if key not in ("waiting", "timing")}
    values["head"].pop("selected_hits", None)
    arrays = {key: array for key, array in arrays.items() if not key.startswith("waiting.")}
    return learner.traits.format.pack(State(values, arrays))


def after_a_round(learner, other):
    """Let `learner` adopt what `other` has learned, but none of its rows."""
    changed = [other.merger().summarize()]
    learner.merger().adopt(Round(changed, changed, [], {}), Counts())


def within_scatter(X, groups, weights):
    scatter = 0
    for group in np.unique(groups):
        rows, w = X[groups == group], weights[groups == group]
        scatter += w.sum() * np.cov(rows.T, aweights=w, bias=True)
    return scatter


def regularized(scatter, X, freedom, ridge=0.05):
    """The covariance that the docs give for OnlineRCA."""
    width = X.shape[1]
    return (scatter + (ridge * freedom + width) * np.diag(X.var(axis=0))) / (freedom + width)


def assert_positive_definite(metric):
    """Scaled to a unit diagonal first, so that the features' units do not matter."""
    lengths = np.linalg.norm(metric.components, axis=0)
    assert np.linalg.svd(metric.components / lengths, compute_uv=False).min() > 1e-7


@contextlib.contextmanager
def refused(model, match):
    """Expect an InputError that leaves `model` as it was."""
    before = pickle.dumps(model)
    with pytest.raises(InputError, match=match):
        yield
    assert pickle.dumps(model) == before


def as_csv(X, y):
    """A clean table with columns f0, f1, ... and then `kind`."""
    header = [*(f"f{j}" for j in range(X.shape[1])), "kind"]
    rows = [[*map(repr, x), f"c{label}"] for x, label in zip(X.tolist(), y, strict=True)]
    return "".join(",".join(row) + "\n" for row in [header, *rows])


def mixed_events(count, seed=0):
    """Every kind of event that ITML takes, as JSON, with runs of pairs among the rest."""
    X, y = blobs(count + 2, seed=seed)
    points, events = dicts(X), []
    for row in range(count):
        (a, b, c), same = points[row : row + 3], bool(y[row] == y[row + 1])
        fields = [
            {"type": "labeled", "x": a, "y": int(y[row]), "id": row},
            {"type": "triplet", "anchor": a, "near": b if same else c, "far": c if same else b},
            {"type": "chunklet", "points": [a], "group": f"g{y[row]}"},
            {"type": "pair", "a": a, "b": b, "distance": 1 if same else 5.0, "weight": 0.5},
            *[{"type": "pair", "a": a, "b": b, "similar": same}] * 3,
        ][row % 7]
        events.append(json.dumps(fields).encode())
    return events


def taught(events, model=None):
    """Return the metric that these events teach, through the public methods alone."""
    model = OnlineITML(seed=0) if model is None else model
    for event in map(json.loads, events):
        kind, w = event.pop("type"), event.pop("weight", 1.0)
        getattr(model, "learn_one" if kind == "labeled" else f"learn_{kind}")(**event, w=w)
    return model.metric


def rings(rows, noise=8, seed=0):
    """One ring within another in the first two columns, before `noise` others. All standardised."""
    random = np.random.default_rng(seed)
    y, angles = random.integers(2, size=rows), random.uniform(0, 2 * np.pi, rows)
    radii = 1 + y + 0.2 * random.normal(size=rows)
    X = np.c_[radii * np.cos(angles), radii * np.sin(angles), random.normal(size=(rows, noise))]
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def interrupted(call, lines):
    """Raise KeyboardInterrupt after so many of our lines have run. Tell whether it came to that."""
    package, count = streamdml.__path__[0], itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        # Python takes no signal on the way out of a `with`, where a tracer sees its line again.
        source = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        if event == "line" and not source.startswith("with ") and next(count) == lines:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def holders(folder, text):
    """The names of the files under `folder` that hold `text`."""
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found += [path.name] * (text.encode() in path.read_bytes())
    return found


def as_source(events):
    """Events, given as dicts, as the lines of a file."""
    return Polled([Logged(n, encode_event(each), -1) for n, each in enumerate(events)])


def late_events(count, delay=40, numbers=False):
    """Predict events, each of whose labels comes `delay` rows later, as dicts."""
    X, y = blobs(count)
    targets = (3 * X[:, 0] + y).tolist() if numbers else [f"c{label}" for label in y]
    events = []
    for n, x in enumerate(dicts(X)):
        events.append({"type": "predict", "id": f"r{n}", "x": {k: float(v) for k, v in x.items()}})
        if n >= delay:
            events.append({"type": "label", "id": f"r{n - delay}", "y": targets[n - delay]})
    return events


def answered(events, model):
    """Return the answers to some events, and the checkpoint after them."""
    checkpoint, answers = Checkpoint(model), []
    engine = checkpoint.engine()
    engine.on_answer = lambda position, id, answer: answers.append(json.loads(answer))
    engine.run(as_source(events))
    return answers, checkpoint
