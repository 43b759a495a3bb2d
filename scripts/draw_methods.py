"""Draw the pictures of the README, docs/batch.md and docs/learners.md, from synthetic data."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from sklearn.datasets import make_s_curve

from streamdml import AutoMetric, Metric, batch, neighbors
from streamdml.batch import LFDA, Kernelized

DOCS = Path(__file__).resolve().parent.parent / "docs"
CLASSES = ListedColormap(["#0072b2", "#e69f00"])
FITTED = 1000  # The rest of the rows are new to each method, and are the ones drawn.


def rings() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    y, angles = random.integers(2, size=1600), random.uniform(0, 2 * np.pi, 1600)
    radii = 1 + y + 0.2 * random.normal(size=1600)
    noise = 1.5 * random.normal(size=(1600, 8))
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), noise], y


def save(path: Path, panels: dict[str, tuple], colors: ListedColormap | str) -> None:
    lines = -(-len(panels) // 4)
    figure = Figure(figsize=(10, 2.6 * lines), layout="constrained")
    for axes, (title, (Z, shades)) in zip(
        figure.subplots(lines, 4).flat, panels.items(), strict=False
    ):
        axes.scatter(*Z.T, c=shades, s=6, cmap=colors, linewidths=0)
        axes.set(xticks=[], yticks=[], title=title)
    figure.savefig(path, dpi=80)


def draw_maps(folder: Path) -> None:
    X, y = rings()
    two = {"n_components": 2}
    seeded = two | {"random_state": 0}
    maps = {
        "PCA": batch.PCA(**two),
        "LFDA": LFDA(**two),
        "SubDANN": batch.SubDANN(**seeded),
        "LMNN": batch.LMNN(**seeded),
        "NCA": batch.NCA(**seeded),
        "Kernelized(LFDA)": Kernelized(LFDA(**two), random_state=0),
        "Kernelized(ITML)": Kernelized(batch.ITML(**two), random_state=0),
    }
    panels = {"Columns 0 and 1 of 10": (X[FITTED:, :2], y[FITTED:])}
    for title, method in maps.items():
        Z = method.fit(X[:FITTED], y[:FITTED]).transform(X)
        score = neighbors.MetricKNN().fit(Z[:FITTED], y[:FITTED]).score(Z[FITTED:], y[FITTED:])
        panels[f"{title}: {score:.0%}"] = Z[FITTED:], y[FITTED:]
    save(folder / "maps.png", panels, CLASSES)


def draw_classifiers(folder: Path) -> None:
    (X, y), panels = rings(), {}
    for title, model in {
        "Euclidean k-NN": neighbors.MetricKNN(),
        "DANN": neighbors.DANN(),
        "FlexibleKNN": neighbors.FlexibleKNN(),
        "SVMWeightedKNN": neighbors.SVMWeightedKNN(),
    }.items():
        said = model.fit(X[:FITTED], y[:FITTED]).predict(X[FITTED:])
        panels[f"{title}: {np.mean(said == y[FITTED:]):.0%}"] = X[FITTED:, :2], said
    save(folder / "classifiers.png", panels, CLASSES)


def draw_embeddings(folder: Path) -> None:
    X, along = make_s_curve(2000, noise=0.02, random_state=0)
    panels = {
        "The surface, from the side": (X[FITTED:, ::2] + 0.3 * X[FITTED:, 1:2], along[FITTED:])
    }
    for name in ("PCA", "LPP", "MDS", "KernelPCA", "Isomap", "LLE", "LaplacianEigenmaps"):
        method = getattr(batch, name)(n_components=2)
        panels[name] = method.fit(X[:FITTED]).transform(X[FITTED:]), along[FITTED:]
    save(folder / "embeddings.png", panels, "viridis")


def draw_course(folder: Path) -> None:
    random = np.random.default_rng(0)
    y, X = random.integers(8, size=12_000), random.normal(size=(12_000, 24))
    X[:, :4] += 2 * random.normal(size=(8, 4))[y]
    X /= X.std(axis=0)
    X[6000:] = X[6000:, ::-1]
    draw = (model := AutoMetric(seed=0)).start_plot(folder / "course.png")
    model.learn_many(X, y)
    draw()


def draw_purpose(folder: Path) -> None:
    """Draw a point's nearest rows, where two classes lie side by side along a diagonal."""
    random = np.random.default_rng(3)
    y = random.integers(2, size=150)
    X = random.normal(size=(150, 1)) + np.c_[0.3 * y + 0.07 * random.normal(size=150), 0 * y]
    learner = AutoMetric(seed=0)
    learner.learn_many(X, y)
    point = X[np.abs(X[:, 1] - 0.2).argmin()]
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    metrics = {"Euclidean distance": Metric(np.eye(2)), "The learned distance": learner.metric}
    grid = np.stack(np.meshgrid(*[np.linspace(-1.2, 1.6, 300)] * 2), axis=-1)
    for axes, (title, metric) in zip(figure.subplots(1, 2), metrics.items(), strict=True):
        distances = metric.distance(point, X)
        own, *nearest = distances.argsort()[:16]
        axes.scatter(*X.T, c=y, s=18, cmap=CLASSES, linewidths=0)
        axes.scatter(*point, c=[CLASSES(y[own])], s=170, marker="*", edgecolors="black")
        around = metric.distance(point, grid.reshape(-1, 2)).reshape(300, 300)
        axes.contour(*grid.T.swapaxes(1, 2), around, [distances[nearest[-1]]], colors="black")
        axes.set(xticks=[], yticks=[], xlim=(-1.2, 1.6), ylim=(-0.8, 1.1), aspect="equal")
        axes.set_title(f"{title}:\n{np.sum(y[nearest] == y[own])} of the 15 nearest have its class")
    figure.savefig(folder / "purpose.png", dpi=80)


def draw_all(folder: Path) -> None:
    for draw in (draw_purpose, draw_maps, draw_classifiers, draw_embeddings, draw_course):
        draw(folder)


if __name__ == "__main__":
    draw_all(DOCS)
