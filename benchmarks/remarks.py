"""What stands under a table: who loses where, worked out from its figures."""

from pandas import DataFrame, Series


def columns_under_euclidean(figures: DataFrame) -> str:
    """For a table with a row for each data set."""
    rivals = figures.drop(columns="Euclidean")
    return _list("Under Euclidean distance", rivals.lt(figures["Euclidean"], axis=0))


def rows_under_euclidean(figures: DataFrame) -> str:
    """For a table with a column for each data set."""
    return columns_under_euclidean(figures.T)


def accuracy(figures: DataFrame) -> str:
    euclidean = figures[["raw", "standardised"]].max(axis=1)
    learners, auto = figures[["ITML", "LMNN", "NCA", "RCA"]], figures["AutoMetric"]
    gains, leads = 100 * (auto - euclidean), 100 * (auto - learners.max(axis=1))
    losses = learners.join(auto).lt(euclidean, axis=0)
    return (
        f"Against the better Euclidean distance, `AutoMetric` is at {gains.mean():+.1f} points in "
        f"the mean, and {gains.min():+.1f} at worst ({gains.idxmin()}). Against the best of the "
        f"four learners with hindsight, it is at {leads.mean():+.1f} in the mean, and "
        f"{leads.min():+.1f} at worst ({leads.idxmin()}).\n\n"
        + _list("Under the better Euclidean distance", losses)
    )


def periodic_solves(figures: DataFrame) -> str:
    gains = 100 * figures.drop(columns="no solver").sub(figures["no solver"], axis=0)
    return (
        f"A solver changes the accuracy by {gains.min(axis=None):+.1f} to "
        f"{gains.max(axis=None):+.1f} points. " + _list("It helps", gains > 0)
    )


def published(figures: DataFrame) -> str:
    gaps = 100 * (figures.loc["published"] - figures.loc["streamdml"])
    under = ", ".join(f"{name} by {gap:.1f}" for name, gap in gaps[gaps > 0].items())
    return f"Under the published mean, in points: {under or 'none'}."


def peers(figures: DataFrame) -> str:
    gaps = 100 * (figures["the peer's accuracy"] - figures["accuracy"])
    ahead = "; ".join(f"{name}, by {gap:.1f}" for name, gap in gaps[gaps > 0].items())
    return (
        f"The peer is more accurate, in points: {ahead or 'nowhere'}. In the mean of its sets, "
        f"LMNN is at {-gaps.filter(like='LMNN').mean():+.1f} points against mlpack's."
    )


def few_labels(figures: DataFrame) -> str:
    return _list("Under LFDA", figures[["SELF"]].lt(figures["LFDA"], axis=0))


def predictions(figures: DataFrame) -> str:
    leads = 100 * (figures["accuracy"] - figures["River's best"])
    ratios = figures["log loss"] / figures["River's least"]
    behind = ", ".join(f"{name} ({lead:.1f})" for name, lead in leads[leads < -0.05].items())
    earned = 100 * (figures["accuracy"] - figures["Euclidean"]).mean()
    return (
        f"Its mean lead is {leads.mean():.1f} points, of which the metric earns {earned:.1f}. It "
        f"is behind on {behind or 'none'}. Its log loss is the least on {(ratios < 1).sum()} of "
        f"{len(ratios)} streams, and at most {ratios.max():.2f} times River's."
    )


def late_classes(figures: DataFrame) -> str:
    leads, boosted = (
        100 * (figures["accuracy"] - figures[name]) for name in ("anchor", "LightGBM")
    )
    losses, anchors, new = figures["log loss"], figures["anchor's"], figures["new classes"]
    behind = ", ".join(f"{name} ({lead:.1f})" for name, lead in leads[leads < -0.05].items())
    return (
        f"Its mean lead over the anchor is {leads.mean():.1f} points, and over LightGBM "
        f"{boosted.mean():.1f}. It is behind the anchor on {behind or 'none'}. Its log loss is "
        f"{_ratios(losses / anchors)} Without the rows of new classes on either side, it is "
        f"{_ratios((losses - new) / (anchors - new))}"
    )


def late_numbers(figures: DataFrame) -> str:
    ours = figures.iloc[:, 0]
    ahead = ", ".join(figures.index[figures["LightGBM"] < ours])
    return (
        f"Its RMSE is {_ratios(ours / figures['anchor'])} LightGBM is ahead on {ahead or 'none'}."
    )


def _ratios(ratios: Series) -> str:
    mean = ratios.prod() ** (1 / len(ratios))
    return f"{mean:.2f} times the anchor's in the geometric mean, and {ratios.max():.2f} at worst."


def search_quality(figures: DataFrame) -> str:
    return _list("Under the untrained search", (figures < figures.loc["Untrained"]).T)


def _list(lead: str, marked: DataFrame) -> str:
    """Name each column with a true cell, and the rows where it has one."""
    found = [
        f"{name} on {', '.join(f'({row})' if ',' in row else row for row in cells.index[cells])}"
        for name, cells in marked.items()
        if cells.any()
    ]
    return f"{lead}: {'; '.join(found) or 'none'}."
