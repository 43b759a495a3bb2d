"""What an evaluation found, as values, words and a plot."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamdml.base.inspection.plots import new_figure, save_figure
from streamdml.base.storage.disk import FilePath

ASSUMPTIONS = (
    "The estimate assumes that users see a result by its position, or read from the top and may "
    "leave after a click, and that later traffic is like this. It only reorders the results that "
    "were shown, so it leaves out any gain or loss from those further down. Confirm it by "
    "interleaving."
)
CONFOUNDED = (
    "The scores say too little that the positions do not, so the log cannot tell whether the top "
    "is clicked because it is seen or because it is good. Log your real scores, or interleave."
)
QUERIES = {"all": "all queries", "repeated": "repeated queries", "unseen": "unseen queries"}


@dataclass(frozen=True)
class Lift:
    """A change in clicks against the logged order, as a share: 0.05 is 5% more.

    The three figures are None where there is too little data.

    Parameters
    ----------
    lift
        The estimate.
    low, high
        The ends of its 95% interval.
    searches, clicks
        What it rests on, as logged.
    is_confounded
        Whether the log cannot tell position from quality. The interval then spans both readings.

    """

    lift: float | None
    low: float | None
    high: float | None
    searches: int
    clicks: int
    is_confounded: bool = False

    @property
    def verdict(self) -> str:
        """One of "gain", "loss", "no clear change", "too little data" and "cannot decide"."""
        if self.low is None or self.high is None:
            return "too little data"
        if self.is_confounded:
            return "cannot decide"
        return "gain" if self.low > 0 else "loss" if self.high < 0 else "no clear change"

    def __str__(self) -> str:
        if self.lift is None:
            return self.verdict
        return f"{self.lift:+.1%} ({self.low:+.1%} to {self.high:+.1%})"


@dataclass(frozen=True)
class Evaluation:
    """The estimated change in clicks, for a `HybridRanker` and for counting clicks.

    Parameters
    ----------
    ranker, counting
        A `Lift` for "all" queries, the "repeated" ones that the earlier part had, and the "unseen".
    parts
        The learned parts that had passed their guard.
    learned
        The searches and ratings in the earlier part.
    rejected
        The events that were refused.
    preference, preference_low, preference_high
        Where impressions have `teams`: the share of decided searches that the learned order won,
        and its 95% interval. A tie is 0.5.
    impressions, clicks
        Those of the whole log.

    """

    ranker: dict[str, Lift]
    counting: dict[str, Lift]
    parts: list[str]
    learned: int
    rejected: int
    preference: float | None = None
    preference_low: float | None = None
    preference_high: float | None = None
    impressions: int = 0
    clicks: int = 0

    @property
    def lift(self) -> float | None:
        """The ranker's change in clicks over all queries, or None if there is no estimate."""
        return self.ranker["all"].lift

    @property
    def lift_low(self) -> float | None:
        """The lower end of its 95% interval."""
        return self.ranker["all"].low

    @property
    def lift_high(self) -> float | None:
        """The upper end of its 95% interval."""
        return self.ranker["all"].high

    def to_json(self) -> dict[str, Any]:
        """Return what `streamdml evaluate --json` prints."""
        headline = {"lift": self.lift, "lift_low": self.lift_low, "lift_high": self.lift_high}
        words = {"verdict": self.ranker["all"].verdict, "assumes": ASSUMPTIONS}
        return headline | words | dataclasses.asdict(self)

    def plot(self, path: FilePath) -> None:
        """Draw each estimate with its interval. It needs matplotlib."""
        figure = new_figure(Path(path), 7.5, 3.2)
        axes = figure.subplots()
        orders = (-0.13, "HybridRanker", self.ranker), (0.13, "counting clicks", self.counting)
        for number, (offset, name, lifts) in enumerate(orders):
            colour = f"C{number}"
            axes.plot([], [], "o-", color=colour, label=name)
            for row, each in enumerate(lifts.values()):
                if each.lift is not None:
                    axes.plot([each.low, each.high], [row + offset] * 2, color=colour)
                    axes.plot(each.lift, row + offset, "o", color=colour)
                elif not number:
                    axes.text(0, row, f" {each.verdict}", va="center")
        axes.axvline(0, color="0.3", linewidth=1, label="logged order")
        axes.set_yticks(range(len(QUERIES)), QUERIES.values())
        axes.xaxis.set_major_formatter("{x:+.1%}")
        axes.set(ylim=(2.5, -0.5), xlabel="estimated change in clicks, with its 95% interval")
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        save_figure(figure, Path(path))
