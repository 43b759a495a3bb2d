"""A team's own records on a real broker, with a stand-in for their Schema Registry."""

import json
import time
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamdml import InputError, OnlineITML, StreamError
from streamdml.cli.preview import preview
from streamdml.search import FeedbackRanker
from streamdml.stream import dead_letters
from streamdml.stream.engine import Engine
from tests.helpers import blobs, taught
from tests.kafka.broker import eventually, free_port
from tests.kafka.runs import PASSWORD, Job, finished
from tests.kafka.services import MAP, Registry, get, nested
from tests.kafka.teams import difference, labeled

X, Y = blobs(200)
EVENTS, RECORDS = labeled(X, Y), nested(X, Y)
NEWER = {"name": "shop", "type": "string", "default": "north"}


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


@pytest.mark.parametrize("form", ["nested", "framed", "avro", "protobuf"])
def test_the_same_rows_in_each_form_give_the_same_metric(job, registry, form, caplog, capsys):
    values = [b"\0\0\0\0\1" * (form == "framed") + json.dumps(r).encode() for r in RECORDS]
    options = {"map": MAP}
    if form == "avro":
        values = registry.avro(RECORDS[:100]) + registry.avro(RECORDS[100:], NEWER)
    if form == "protobuf":
        values = registry.protobuf(RECORDS)
    if form in ("avro", "protobuf"):
        options["schema_registry"] = registry.with_login
    job.create(values)
    caplog.set_level("DEBUG", "httpx")
    preview(brokers=job.broker.address, topic=job.topic, count=1, as_json=True, **options)
    assert json.loads(capsys.readouterr().out)["records"][0]["record"] == RECORDS[0]
    assert job.run(**options)["rejected"] == 0
    assert job.model.metric == taught(EVENTS) and PASSWORD not in caplog.text


@pytest.mark.parametrize(("kind", "form"), [("job", "avro"), ("team", "protobuf")])
def test_a_schema_id_in_a_header(broker, registry, kind, form, request, capsys):
    job, write, headers = request.getfixturevalue(kind), getattr(registry, form), []
    options = {"map": MAP, "schema_registry": registry.with_login}
    job.create()
    job.send(write(RECORDS[:100], headers=headers), headers=[("trace", b"1"), *headers])
    job.send(write(RECORDS[100:]))
    preview(brokers=broker.address, topic=job.topic, count=1, as_json=True, **options)
    assert json.loads(capsys.readouterr().out)["records"][0]["record"] == RECORDS[0]
    assert job.run(**options)["rejected"] == 0
    assert difference(job.model.metric, taught(EVENTS)) < 1e-10


def test_a_schema_id_in_a_header_of_an_item(job, registry):
    items, headers = job.broker.topic(configs={"cleanup.policy": "compact"}), []
    job.broker.send(items, registry.avro(RECORDS[:1], headers=headers), headers=headers)
    job.create()
    map = "{type: 'item', id: row.kind, x: row.features}"
    summary = job.run(FeedbackRanker(), items=items, map=map, schema_registry=registry.with_login)
    assert (summary["items"], summary["rejected"]) == (1, 0)


def test_an_unknown_schema_is_a_dead_letter_but_wrong_credentials_stop_the_run(job, registry):
    values = registry.avro(RECORDS[:3])
    job.create([*values, b"\0\0\0\1\0" + values[0][5:], values[0][:9]])
    with pytest.raises(StreamError, match="refuses these credentials") as refusal:
        job.run(map=MAP, schema_registry=registry.with_login.replace("alice", "eve"))
    assert job.run(map=MAP, schema_registry=registry.with_login)["events"] == 3
    unknown, cut = (letter["reason"] for letter in job.letters())
    assert "schema id 256 is unknown" in unknown and "cannot be read by its schema" in cut
    assert PASSWORD not in f"{refusal.value} {unknown}"


def test_a_bad_expression_or_url_is_refused_before_connecting(job):
    for options in ({"map": "{a:"}, {"schema_registry": f"a:{PASSWORD}@host"}, {"start": "soon"}):
        with pytest.raises(InputError, match=r"JMESPath|is a URL|start is") as refusal:
            job.run(brokers=f"127.0.0.1:{free_port()}", **options)
        assert PASSWORD not in str(refusal.value) and not job.state.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seconds"), [("team", 0), pytest.param("job", 60, marks=pytest.mark.slow)]
)
def test_a_registry_that_is_away_skips_nothing_even_across_a_kill(broker, kind, seconds, request):
    job, port = request.getfixturevalue(kind), free_port()
    with Registry() as registry:
        first, later = registry.avro(RECORDS[:100]), registry.avro(RECORDS[100:], NEWER)
        flags = "--map", MAP, "--schema-registry", registry.with_login, "--monitor", port
        job.create(first)
        (job.folder / "kafka.toml").write_text("session_timeout_ms = 2000")
        flags += "--kafka-config", job.folder / "kafka.toml", "--out", job.folder / "metric"
        process = job.start(*flags, "--checkpoint-every", 0.1)
        job.await_saved(100)
    job.send(later)
    eventually(lambda: "cannot get schema 2" in get(port, "/health")[1])
    time.sleep(seconds / 2)
    process.kill()
    process.wait()
    process = job.start(*flags, "--until-idle", 0)
    eventually(lambda: "cannot get schema 2" in get(port, "/health")[1])
    time.sleep(seconds / 2)
    with registry:
        summary, log = finished(process)
    assert (summary["events"], summary["rejected"], PASSWORD in log) == (200, 0, False)
    assert difference(taught(EVENTS).load(job.folder / "metric"), taught(EVENTS)) < 1e-10


def test_a_consumer_that_rejects_most_records_fails_loudly_and_recovers(job):
    job.create([EVENTS[0], *(json.dumps(record).encode() for record in RECORDS)])
    out, port = job.folder / "metric", free_port()
    _, log = finished(job.start("--until-idle", 0, "--out", out, "--publish", job.published), 1)
    assert "error: 200 of the last 200 records were rejected: an event is" in log
    assert not out.exists() and not job.broker.read(job.published)
    with job.running(monitor=port, publish=job.published) as result:
        job.send([b"text"] * 150)
        eventually(lambda: "not valid JSON" in get(port, "/health")[1])
        assert get(port, "/health")[0] == 503
        job.send(EVENTS)
        eventually(lambda: get(port, "/health")[0] == 200)
    assert "failure" not in result.result() and job.broker.read(job.published)


def test_a_stray_first_record_does_not_fix_a_groups_width(team):
    team.create(labeled(X[:1, :2], Y[:1]), partitions=2)
    with team.running() as result:
        eventually(team.members)
        time.sleep(1)
        team.send(EVENTS, partitions=[1])
        team.await_published(200)
    assert (result.result()["events"], result.result()["rejected"]) == (200, 1)


def test_a_full_file_of_dead_letters_is_kept_under_a_number(job, monkeypatch):
    monkeypatch.setattr(dead_letters, "LARGEST_FILE", 3000)
    job.create()
    with job.running():
        for count in (1, 2, 3):
            job.send([b"x" * 2000])
            job.await_saved(count)
    older = [json.loads((job.state / f"dead-letters.jsonl.{n}").read_text()) for n in (1, 2)]
    assert [letter["offset"] for letter in older + job.letters()] == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["job", "team"])
def test_a_new_state_starts_where_it_is_told_and_drops_repeats(broker, kind, request):
    job = request.getfixturevalue(kind)
    events = [json.dumps(json.loads(e) | {"id": row}).encode() for row, e in enumerate(EVENTS)]
    job.create(events[:50])
    assert job.run(start="latest", dedupe=True)["events"] == 0
    job.send(events[50:120] + events[100:120])
    job.run(start="latest", dedupe=True)
    job.send(events[110:])
    summary = job.run(OnlineITML(seed=0), start="latest", dedupe=True)
    assert (summary["events"], summary["repeated"]) == (150, 30)
    assert difference(job.model.metric, taught(EVENTS[50:])) < 1e-10


def test_a_start_at_a_time(job):
    job.create(partitions=2)
    with job.broker.producer() as producer:
        for row, event in enumerate(EVENTS[:20]):
            at = datetime.now(UTC).timestamp() - 3600 * (row < 15)
            producer.send(job.topic, event, partition=row > 4, timestamp_ms=round(1000 * at)).get()
    start = datetime.fromtimestamp(time.time() - 1800, UTC).isoformat()
    assert job.run(start=start)["events"] == 5


def test_counters_are_those_that_a_crash_could_not_take_back(job, monkeypatch):
    def events():
        families = text_string_to_metric_families(get(port, "/metrics")[1])
        return next((f.samples[0].value for f in families if f.name == "streamdml_events"), None)

    learned, run, port = [], Engine.run, free_port()
    job.create(EVENTS[:50])
    job.run()
    monkeypatch.setattr(Engine, "run", lambda *arguments: learned.append(run(*arguments)))
    with job.running(monitor=port, checkpoint_every=1e6):
        assert eventually(lambda: [found] if (found := events()) is not None else None) == [50]
        job.send(EVENTS[50:])
        eventually(lambda: learned)
        assert events() == Job.saved(job).counts.events == 50
