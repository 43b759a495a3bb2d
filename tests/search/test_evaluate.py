"""The estimate from a log. All clicks are simulated."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks import shop
from benchmarks.clicks import Log
from streamdml import InputError
from streamdml.cli import app
from streamdml.evaluation import evaluate
from streamdml.search import HybridRanker
from tests.search import synthetic

SHOP = synthetic.small_shop()


def events(site, searches, seed=0):
    return list(shop.events(site, site.log(searches, np.random.default_rng(seed))))


@pytest.fixture
def run(tmp_path):
    def run(events, *flags):
        (tmp_path / "log").write_bytes(b"\n".join(synthetic.encoded(events)))
        command = ["evaluate", str(tmp_path / "log"), *flags]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    return run


@pytest.mark.slow
def test_the_interval_holds_the_true_gain():
    log = SHOP.log(5000, np.random.default_rng(0))
    result = evaluate(shop.events(SHOP, log))
    ranker = shop.teach(HybridRanker(seed=0), SHOP, Log(*(part[:3000] for part in log)))
    shown = {name: getattr(SHOP, name)[:, :10] for name in ("candidates", "scores", "chances")}
    true, _ = (site := SHOP._replace(**shown)).changes(shop.scored(ranker, site))
    assert 0 < result.lift_low < true < result.lift_high
    assert result.counting["all"].verdict == "gain" and "appeal" in result.parts
    repeated, unseen = result.ranker["repeated"], result.ranker["unseen"]
    assert unseen.searches == np.isin(log.queries[3000:], log.queries[:3000], invert=True).sum()
    assert repeated.clicks + unseen.clicks == log.clicks[3000:].sum()


def test_with_meaningless_clicks_no_order_shows_a_gain():
    site = SHOP._replace(chances=np.full_like(SHOP.chances, 0.2))
    result = evaluate(events(site, 2500))
    assert (result.lift_low, result.lift_high, result.parts) == (0, 0, [])
    assert result.counting["all"].low < 0
    assert evaluate(events(site, 2500), guard=False).lift_low < 0


def test_the_command_gives_what_the_function_does(run, tmp_path):
    log = [*events(SHOP, 1500), {"type": "click", "impression": "never", "position": 0}]
    result = run(log, "--json", "--set", "batch_size=50", "--plot", str(tmp_path / "lift.png"))
    assert json.loads(result.stdout) == evaluate(log, batch_size=50).to_json()
    assert json.loads(result.stdout)["rejected"] == 1 and "'never' is unknown" in result.stderr
    assert (tmp_path / "lift.png").read_bytes().startswith(b"\x89PNG")


def test_a_short_log_is_too_little_data(run):
    words = run(events(SHOP, 100)).stdout
    assert "Verdict: too little data" in words and "assumes" in words
    assert evaluate(events(SHOP, 1)).lift is None


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [([], {}, "no impressions"), ([{"a": 1}], {}, "1 of the 1"), ([], {"k": 1}, "'k'")],
)
def test_what_is_no_log_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, **options)


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        (lambda n: {"clicked": []}, "no clicks"),
        (lambda n: {"scores": [1, 2]}, "scores rise"),
    ],
)
def test_a_suspect_log_gets_one_note(caplog, fields, doubt):
    evaluate(
        {"type": "impression", "results": [1, 2], "clicked": [0]} | fields(n) for n in range(9)
    )
    assert len(caplog.messages) == 1 and doubt in caplog.text
