
from streamdml import OnlineRCA
from tests.helpers import blobs
from tests.kafka.teams import difference


def test_workers_end_with_one_metric_that_covers_every_event(team):
    X, y = blobs(3000)
    team.create(partitions=6)  # Two stay empty.
    team.send_rows(X, y, y)
    team.send([b"not JSON"], partitions=[2])
    models, alone = [OnlineRCA(seed=0) for _ in range(2)], OnlineRCA(seed=0)
    first, second = team.run_together(models)
    alone.learn_many(X, y)

    revision, metric = team.revisions()[-1]
    assert first == second
    assert (first["events"], first["rejected"], first["revision"]) == (3000, 1, revision)
    assert metric == models[0].metric == models[1].metric
    assert metric.events == 3000
    assert difference(metric, alone.metric) < 1e-10
    assert models[0].predict_many(X[:50]) == list(y[:50])
    assert team.broker.committed(team.group) == 3001
    assert len(team.committed(f"{team.state}-dead-letters")) == 1
