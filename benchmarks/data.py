"""The data sets, as streams, as held-out splits, and as pairs and triplets."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import StandardScaler

from streamdml import Metric
from streamdml.stream.timing import Rows

# Sorted by class, or with rows that overlap their neighbours.
SHUFFLED = {"satimage", "isolet1", "mnist5k", "iris", "wine", "banking77"}


def load(folder: Path, name: str) -> tuple[NDArray, NDArray, list[str]]:
    with np.load(folder / f"{name}.npz", allow_pickle=False) as file:
        if "X_train" in file:  # Embeddings, whose columns have no names.
            X, y = file["X_train"].astype(np.float64), file["y_train"]
            names = [f"e{column}" for column in range(X.shape[1])]
        else:
            X, y, names = file["X"].astype(np.float64), file["y"], file["feature_names"].tolist()
    if name == "elec2":  # Its date steps backwards five times.
        X = np.delete(X, names.index("date"), axis=1)
        names.remove("date")
    if name in SHUFFLED:
        order = np.random.default_rng(0).permutation(len(y))
        X, y = X[order], y[order]
    return X, y, names


def stream(folder: Path, name: str) -> Rows:
    X, y, names = load(folder, name)
    points = (dict(zip(names, row, strict=True)) for row in X.tolist())
    return list(zip(points, y.tolist(), strict=True))


class Split(NamedTuple):
    X: NDArray
    y: NDArray
    X_test: NDArray
    y_test: NDArray

    def accuracy(self, metric: Metric | None = None, search: str = "brute") -> float:
        """Held-out 3-NN accuracy, by Euclidean distance if no metric is given."""
        mapped = np.asarray if metric is None else metric.transform
        knn = KNeighborsClassifier(3, algorithm=search).fit(mapped(self.X), self.y)
        return float(knn.score(mapped(self.X_test), self.y_test))

    def triplets(self, count: int, *, nearby: bool = False) -> tuple[NDArray, NDArray, NDArray]:
        """Draw anchors, each with a row of its class and one of another: any, or a nearby one."""
        random = np.random.default_rng(0)
        anchors = random.integers(len(self.y), size=count)
        near, far = np.empty((2, count), dtype=int)
        for label in np.unique(self.y):
            these = np.flatnonzero(self.y[anchors] == label)
            for chosen, same in ((near, True), (far, False)):
                pool = np.flatnonzero((self.y == label) == same)
                picks = random.integers(len(pool), size=len(these))
                if nearby:
                    search = NearestNeighbors(n_neighbors=5 + same).fit(self.X[pool])
                    found = search.kneighbors(self.X[anchors[these]], return_distance=False)
                    picks = found[np.arange(len(these)), same + picks % 5]
                chosen[these] = pool[picks]
        return self.X[anchors], self.X[near], self.X[far]

    def pairs(self, count: int, *, nearby: bool = False) -> tuple[NDArray, NDArray, NDArray]:
        """Draw similar and dissimilar pairs in turn."""
        anchors, near, far = self.triplets(count, nearby=nearby)
        similar = np.arange(count) % 2 == 0
        return anchors, np.where(similar[:, None], near, far), similar


def split(X: NDArray, y: NDArray) -> Split:
    """Split 70/30 at random, and standardise on the training part."""
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 7 // 10])
    scaler = StandardScaler().fit(X[train])
    return Split(scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test])
