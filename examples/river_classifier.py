"""Classify a stream, with a distance that is learned along the way."""

from river import datasets, evaluate, metrics, neighbors, preprocessing

from streamdml import OnlineNCA

river_knn = preprocessing.StandardScaler() | neighbors.KNNClassifier(
    engine=neighbors.LazySearch(window_size=1000)
)
for name, model in [("River's k-NN", river_knn), ("OnlineNCA", OnlineNCA(seed=0))]:
    print(name, evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy()))
