"""Let the stream decide which distance to serve."""

from river import datasets

from streamdml import AutoMetric

model = AutoMetric(seed=0)
for x, y in datasets.ImageSegments():
    model.learn_one(x, y)

for change in model.changes:
    print(f"{change.kind} after {change.events} rows: {change.detail}")
for candidate in ("euclidean", "standardized", model.leader):
    print(f"{candidate}: {model.scores[candidate]:.1%}")
