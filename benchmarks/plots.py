"""The plots, each drawn from the figures of its table."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter
from pandas import DataFrame

_MARKERS = "osD^v"


def accuracy(figures: DataFrame, axes: Axes) -> None:
    learners = figures[["AutoMetric", "ITML", "LMNN", "NCA", "RCA"]]
    gains = 100 * learners.sub(figures[["raw", "standardised"]].max(axis=1), axis=0)
    for marker, (name, column) in zip(_MARKERS, gains.items(), strict=True):
        fill = "full" if name == "AutoMetric" else "none"
        axes.plot(column, column.index, marker, label=name, fillstyle=fill)
    axes.axvline(0, color="0.3", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("points of accuracy over the better Euclidean distance")
    _finish(axes)


def reliability(figures: DataFrame, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1)
    for marker, vote in zip(_MARKERS, ("learned vote", "plain"), strict=False):
        axes.plot(figures[f"{vote}: said"], figures[f"{vote}: right"], f"{marker}-", label=vote)
    axes.set(xlabel="probability that was given", ylabel="share that was right")
    _finish(axes)


def speed(figures: DataFrame, axes: Axes) -> None:
    bars = axes.barh(figures.index, figures["times River's rate"])
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.invert_yaxis()
    axes.set_xlabel("rows a second on letter, in multiples of River's k-NN")


def feature_scaling(figures: DataFrame, axes: Axes) -> None:
    _costs(figures, axes, "features")


def window_scaling(figures: DataFrame, axes: Axes) -> None:
    _costs(figures, axes, "rows in the window")


def peers(figures: DataFrame, axes: Axes) -> None:
    is_cut_short = figures["the peer's accuracy"].isna()
    ours, theirs = figures["seconds"], figures["the peer's seconds"]
    axes.hlines(figures.index, ours, theirs, color="0.7")
    axes.plot(ours, ours.index, "o", label="streamdml")
    for marker, label, times in (
        ("s", "the peer", theirs[~is_cut_short]),
        (">", "the peer, stopped", theirs[is_cut_short]),
    ):
        axes.plot(times, times.index, marker, color="C1", label=label)
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="seconds a fit")
    axes.xaxis.set_major_formatter("{x:g}")
    _finish(axes)


def auto_drift(figures: DataFrame, axes: Axes) -> None:
    for place, (name, row) in enumerate(figures.iterrows()):
        problem, model = divmod(place, 3)
        axes.plot(row.index, row, ("o--", "s-")[problem], color=f"C{model}", label=name)
    axes.set(ylabel="accuracy", xlabel="windows of 1,000 rows after the change")
    _finish(axes)


def _costs(figures: DataFrame, axes: Axes, size: str) -> None:
    """The columns whose heading is a size, on log-log axes, beside a cost that is linear."""
    costs = figures.filter(regex=r"^[\d,]+$")
    sizes = np.array([int(heading.replace(",", "")) for heading in costs])
    for marker, (name, row) in zip(_MARKERS, costs.iterrows(), strict=False):
        axes.loglog(sizes, row, marker=marker, label=name)
    axes.loglog(sizes, costs.iloc[:, 0].mean() * sizes / sizes[0], ":", color="0.3", label="linear")
    axes.set(xlabel=size, ylabel="µs a row")
    axes.set_xticks(sizes, costs.columns)
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    _finish(axes)


def _finish(axes: Axes) -> None:
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
