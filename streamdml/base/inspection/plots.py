"""Plots of a metric. They need matplotlib, which the `plot` extra installs."""

from pathlib import Path
from typing import Any

import numpy as np

from streamdml.base.inspection.importance import importances, scaled_components
from streamdml.base.metric import Metric
from streamdml.base.storage.disk import replacing
from streamdml.errors import InputError, printable

_MOST_FEATURES = 25


def new_figure(path: Path, width: float = 1, height: float = 1) -> Any:
    """Return an empty figure, after checking that `save_figure` supports the format of `path`."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("plots need matplotlib: pip install matplotlib") from None
    if _kind(path) not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"cannot plot to a .{_kind(path)} file: use .png, .svg, .pdf or .jpg")
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=_kind(path), dpi=110)


def plot_metric(metric: Metric, path: Path) -> None:
    """Draw the leading features' shares beside their part of the matrix."""
    leading = importances(metric)[:_MOST_FEATURES]
    if not leading:
        raise InputError("this metric has no features to plot")
    figure = new_figure(path, 11, 2.5 + 0.22 * len(leading))
    bars, grid = figure.subplots(1, 2, sharey=True)
    places = range(len(leading))
    names = [printable(feature.name)[:40] for feature in leading]

    bars.barh(places, [100 * feature.share for feature in leading])
    bars.set_yticks(places, names, parse_math=False)
    bars.set(xlabel="share of squared distance (%)", title="Which features count")

    components = scaled_components(metric)[:, [feature.position for feature in leading]]
    components = components / (np.abs(components).max(initial=0) or 1.0)
    matrix = components.T @ components
    matrix /= matrix.max() or 1.0
    image = grid.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    grid.set_xticks(places, names, rotation=90, parse_math=False)
    grid.set(title="M on scaled features, over its largest entry")
    figure.colorbar(image, ax=grid)
    save_figure(figure, path)


def _kind(path: Path) -> str:
    return path.suffix[1:].lower() or "png"
