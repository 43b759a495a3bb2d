"""Rows as they come: texts, times, tags, many categories, and numbers that are often absent."""

import pickle
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import datasets, feature_extraction, linear_model, preprocessing

from streamdml import (
    AutoMetric,
    InputError,
    Metric,
    MetricRegressor,
    OnlineNCA,
    OnlineRCA,
    RandomFourierFeatures,
    SparseMetric,
)
from streamdml.base.calendar import parts_of
from tests.helpers import blobs, dicts, refused, saved

START = datetime(2026, 3, 1)


def sentence(random, topic):
    own = [f"topic{topic}word{n}" for n in random.integers(12, size=2)]
    return " ".join([*own, *(f"filler{n}" for n in random.integers(100, size=6))])


def tickets(count, seed=0):
    """Return rows whose class has one part from the text, and one from the amount."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        topic, is_large = random.integers(3), random.random() < 0.5
        x = {
            "body": sentence(random, topic),
            "plan": str(random.choice(["gold", "free"])),
            "tags": ["web", "de"][: random.integers(3)],
            "amount": float(random.normal(900 if is_large else 100, 50)),
            "opened": START + timedelta(hours=7 * number),
        }
        rows.append((x, f"{topic}{'+' * is_large}"))
    return rows


def accuracy(model, rows):
    hits = []
    for x, y in rows:
        hits.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    return np.mean(hits[len(hits) // 2 :])


def error(model, rows):
    errors = []
    for x, y in rows:
        errors.append(model.predict_one(x) - y)
        model.learn_one(x, y)
    return np.abs(errors[len(errors) // 2 :]).mean()


@pytest.fixture(scope="module")
def learned():
    accuracy(model := AutoMetric(seed=0), tickets(300))
    return model


def test_the_whole_row_beats_each_part():
    rows = tickets(1000)
    parts = [[({name: x[name]}, y) for x, y in rows] for name in ("body", "amount")]
    assert max(accuracy(AutoMetric(seed=0), part) for part in parts) < 0.6
    assert accuracy(AutoMetric(seed=0), rows) > 0.8


def test_a_regressor_learns_from_words():
    rows = [({"body": x["body"]}, 10.0 * int(y[0])) for x, y in tickets(800)]
    assert error(MetricRegressor(seed=0), rows) < 3  # The mean is off by 6.7.


def test_a_saved_metric_maps_a_raw_row_as_its_learner_does(learned):
    metric, rows = Metric.from_bytes(learned.metric.to_bytes()), [x for x, _ in tickets(5, 1)]
    assert (metric.texts, metric.times) == (["body"], ["opened"])
    assert metric.categories.keys() == {"plan", "tags"}
    assert metric == learned.metric == pickle.loads(pickle.dumps(metric))
    expected = learned.transform_many(rows)
    assert expected.shape == (5, metric.dimensions)
    for table in (rows, pd.DataFrame(rows), pl.DataFrame(rows)):
        np.testing.assert_allclose(metric.transform(table), expected, atol=1e-6)


def test_debug_one_says_how_each_column_was_read(learned):
    said = learned.debug_one(tickets(1)[0][0])
    assert all(word in said for word in ("text", "time", "categor", "body", "opened"))


@pytest.mark.parametrize("table", [list, pd.DataFrame, pl.DataFrame])
def test_a_table_is_learned_as_its_rows(table, learned):
    rows, labels = zip(*tickets(300), strict=True)
    model, expected = AutoMetric(seed=0), AutoMetric(seed=0)
    model.learn_many(table(list(rows)), labels)
    for x, y in zip(rows, labels, strict=True):
        expected.learn_one(x, y)
    assert saved(model) == saved(expected)


@pytest.mark.parametrize("kind", [AutoMetric, MetricRegressor])
def test_a_learner_with_words_resumes_exactly(kind, tmp_path):
    rows = [(x, float(y[0])) for x, y in tickets(400)]
    accuracy(model := kind(window_size=50, seed=0), rows[:250])
    model.save(tmp_path / "learner")
    copies = kind.load(tmp_path / "learner"), pickle.loads(pickle.dumps(model))
    for each in (model, *copies):
        accuracy(each, rows[250:])
    assert saved(model) == saved(copies[0]) == saved(copies[1])


def test_a_forgotten_rows_own_words_go_and_are_never_published():
    model, rows = AutoMetric(window_size=20, seed=0), tickets(200)
    for number, (x, y) in enumerate(rows):
        model.learn_one(x | {"body": x["body"] + " 4111111111" * (number == 30)}, y, id=number)
    assert b"4111111111" in saved(model)
    assert b"4111111111" not in model.metric.to_bytes()
    model.forget([30])
    assert b"4111111111" not in saved(model)


def test_a_refused_raw_row_changes_nothing():
    accuracy(model := AutoMetric(seed=0), rows := tickets(60))
    for bad in ({"opened": "soon"}, {"amount": "a lot"}, {"body": {"a": 1}}):
        with refused(model, "soon|a lot|a category is"):
            model.learn_one(rows[0][0] | {"body": "quite new words"} | bad, "0")


def test_a_learner_starts_from_a_metric_with_words(learned):
    x = tickets(1, 2)[0][0]
    assert AutoMetric(init=learned.metric).metric.texts == ["body"]
    assert AutoMetric(init=learned.metric).predict_one(x) is None
    with pytest.raises(InputError, match="has words"):
        OnlineNCA(init=learned.metric)


def test_kinds_overrule_a_guess():
    model = AutoMetric(kinds={"zip": "category", "name": "text", "at": "time"})
    for _ in range(3):
        model.learn_one({"zip": 10115, "name": "Ann", "at": 1.79e9}, "a")
    metric = model.metric
    assert (metric.categories, metric.texts, metric.times) == ({"zip": ["10115"]}, ["name"], ["at"])
    with pytest.raises(InputError, match="kinds"):
        AutoMetric(kinds={"zip": "postcode"})


@pytest.mark.parametrize(
    "spelled", [lambda t: t, datetime.isoformat, pd.Timestamp, np.datetime64], ids=range(4)
)
def test_the_hour_of_a_time_is_learned(spelled):
    times = [START + timedelta(hours=5 * n) for n in range(600)]
    rows = [({"at": spelled(t)}, 100.0 * (8 <= t.hour < 18)) for t in times]
    assert error(MetricRegressor(seed=0), rows) < 10


def test_dates_and_zones_are_read():
    assert error(MetricRegressor(seed=0), list(datasets.AirlinePassengers())) < 35
    model = OnlineNCA()
    for moment in (date(2026, 1, 1), datetime(2026, 1, 2, tzinfo=UTC), "2026-01-03T10:00+02:00"):
        model.learn_one({"at": moment}, "a")
    assert model.metric.times == ["at"]


def test_numbers_in_text_are_numbers():
    X, y = blobs(100)
    models = AutoMetric(seed=0), AutoMetric(seed=0)
    models[0].learn_many(dicts(X), y)
    models[1].learn_many([{n: repr(float(v)) for n, v in x.items()} for x in dicts(X)], y)
    assert models[0].metric == models[1].metric


def test_a_postcode_may_begin_with_digits():
    model = AutoMetric()
    for code in ("20457", "1012AB", "20457", "1012AB", "20457"):
        model.learn_one({"postcode": code, "size": 1.5}, code)
    assert set(model.metric.categories["postcode"]) == {"20457", "1012AB"}


@pytest.mark.slow
def test_thousands_of_categories_are_learned_without_a_feature_each():
    values = np.random.default_rng(0).integers(1500, size=9000).tolist()
    model = AutoMetric(seed=0)
    assert accuracy(model, [({"shop": f"s{n}", "a": n % 7 / 7}, n % 2) for n in values]) > 0.85
    assert len(model.metric.center) < 10


@pytest.mark.parametrize("kind", [AutoMetric, OnlineNCA])
def test_names_that_stopped_coming_are_dropped(kind):
    model, random = kind(window_size=200, seed=0), np.random.default_rng(0)
    for number in range(4000):
        model.learn_one(
            {"a": random.normal(), f"sensor{number // 20}": random.normal()}, number % 2
        )
    assert len(model.metric.center) < 20


def test_absent_is_zero_after_rivers_encoders():
    random = np.random.default_rng(0)
    texts = [(sentence(random, topic), topic) for topic in random.integers(3, size=600).tolist()]
    assert accuracy(feature_extraction.TFIDF() | AutoMetric(seed=0), texts) > 0.85
    codes = random.integers(8, size=(600, 3)).tolist()
    rows = [({f"c{j}": f"v{v}" for j, v in enumerate(row)}, row[0] % 2) for row in codes]
    assert accuracy(preprocessing.OneHotEncoder(drop_zeros=True) | AutoMetric(seed=0), rows) > 0.95


def test_a_sparse_learner_reads_a_text_as_its_words():
    rows = [({"body": x["body"]}, y[0]) for x, y in tickets(600)]
    model = SparseMetric(seed=0)
    assert accuracy(model, rows) > 0.85
    expected = list(model.transform_one(rows[0][0]).values())
    np.testing.assert_allclose(model.metric.transform(rows[0][0]), expected, atol=1e-6)


def test_an_amount_does_not_drown_sparse_words():
    rows = [(dict.fromkeys(x["body"].split(), 0.3), x["amount"], y[0]) for x, y in tickets(800)]
    alone = accuracy(SparseMetric(seed=0), [(words, y) for words, _, y in rows])
    rows = [(words | {"amount": amount}, y) for words, amount, y in rows]
    model = SparseMetric(seed=0)
    assert accuracy(model, rows) > alone - 0.05
    expected = list(model.transform_one(rows[0][0]).values())
    for metric in (model.metric, SparseMetric(init=model.metric).metric):
        np.testing.assert_allclose(metric.transform(rows[0][0]), expected, atol=1e-6)


def test_records_match_by_what_both_have():
    random, model, hits = np.random.default_rng(0), AutoMetric(seed=0), []

    def person():
        first, last = ("".join(random.choice(list("abcdefghij"), 7)) for _ in range(2))
        return {"first": first, "last": last, "age": float(random.integers(90))}

    for number in range(900):
        a, same = person(), number % 2 == 0
        b = a | {"last": a["last"][:-1] + "x"} if same else person()
        b[str(random.choice(list(b)))] = None
        hits.append((model.predict_pair(a, b) > 0.5) == same)
        model.learn_pair(a, b, similar=same)
    assert np.mean(hits[600:]) > 0.95
    assert model.predict_pair(dict.fromkeys(a), dict.fromkeys(a)) == pytest.approx(0.5, abs=0.01)


def test_a_learner_in_the_middle_of_a_pipeline_maps_for_the_next_step():
    rows = list(datasets.ImageSegments().take(1500))
    assert accuracy(OnlineRCA() | linear_model.SoftmaxRegression(), rows) > 0.75
    with pytest.raises(InputError, match="MetricTransformer"):
        accuracy(
            preprocessing.MinMaxScaler() | OnlineRCA() | linear_model.SoftmaxRegression(), rows
        )


def test_fourier_features_need_no_scaler():
    rows = list(datasets.ImageSegments().take(800))
    assert accuracy(RandomFourierFeatures(100, seed=0) | OnlineNCA(seed=0), rows) > 0.75


def test_one_digit_or_one_placeholder_leaves_a_column_of_numbers():
    values = np.random.default_rng(0).integers(10, 500, 400).tolist()
    rows = [({"qty": str(n), "colour": "red"}, n > 250) for n in values]
    for row, value in ((0, "3"), (50, "7"), (60, "-"), (70, "None")):
        rows[row][0]["qty"] = value
    model = AutoMetric(seed=0)
    assert accuracy(model, rows) > 0.95
    with pytest.warns(UserWarning, match="'qty' had only whole numbers"):
        model.learn_one({"qty": "many"}, True)


def test_readings_that_are_often_absent_are_missing():
    random = np.random.default_rng(0)
    rows = [
        ({f"s{n}": random.normal(100 + 2 * y) for n in random.choice(20, 4, replace=False)}, y)
        for y in random.integers(2, size=800).tolist()
    ]
    assert accuracy(AutoMetric(seed=0), rows) > 0.85


def test_codes_that_are_named_categories_have_no_limit():
    rows = [({"sku": n}, n % 2) for n in np.random.default_rng(0).integers(400, size=2400).tolist()]
    assert accuracy(AutoMetric(kinds={"sku": "category"}, seed=0), rows) > 0.93


def test_other_plain_spellings_of_a_time():
    metric = Metric(np.eye(6), None, list(map(str, parts_of("t"))), times=["t"])
    for spelled in (20260301, "2026/03/01", "2026-03-01 00:00:00 UTC"):
        assert metric.distance({"t": spelled}, {"t": START}) == 0


def test_tags_in_one_string_are_its_words():
    model = AutoMetric(kinds={"tags": "tags"})
    model.learn_many([{"tags": "pop,rock"}] * 2, [1, 1])
    assert sorted(model.metric.words.feature_names) == ["tags:pop", "tags:rock"]


@pytest.mark.parametrize("kinds", [{"name": "text"}, {}])
def test_one_shared_column_makes_no_sure_match(kinds):
    random, matcher = np.random.default_rng(0), AutoMetric(kinds=kinds, seed=0)

    def person():
        numbers = {name: float(random.integers(40)) for name in ("born", "zip", "house")}
        return numbers | {
            name: f"n{random.integers(999)} s{random.integers(999)}" for name in kinds
        }

    for _ in range(200):
        matcher.learn_pair(one := person(), dict(one), similar=True)
        matcher.learn_pair(one, person(), similar=False)
    assert matcher.predict_pair(one, one) > 0.95
    assert 0.5 < matcher.predict_pair({"born": one["born"]}, one) < 0.9


@pytest.mark.parametrize("name", ["postcod", "Postcode"])
def test_a_misspelt_name_in_kinds_is_named(name):
    row = {"postcode": 10115, "amount": 3.0}
    with pytest.warns(UserWarning, match=f"kinds names '{name}'.*did you mean 'postcode'"):
        AutoMetric(kinds={name: "category"}).learn_one(row, "a")
    AutoMetric(kinds={"postcode": "category", "not_here_yet": "time"}).learn_one(row, "a")
