"""The course of a guard, in a bounded number of samples, and a picture of it."""

from pathlib import Path

import numpy as np

from streamdml.base.inspection import plots
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError
from streamdml.online.guard.guard import Change, Guard
from streamdml.online.guard.scoreboard import EVER, Contender

_MOST_SAMPLES = 2048
_MOST_MARKS = 500
_SERVED = len(Contender)


class Timeline:
    """The accuracies of a guard's contenders from now on, for a picture in `path`."""

    def __init__(self, guard: Guard, events: int, path: Path) -> None:
        plots.new_figure(path)  # Any error comes before a long run, not after it.
        self._path, self._name = path, guard.name
        self._last = _totals(guard)
        self._served, self._since = guard.champion, events
        self._sums = np.zeros((2, _SERVED + 1))  # each one's hits, and its count of tests
        self._samples = [(events, self._sums.copy())]
        self._blocks, self._stride = 0, 1
        self.marks: list[Change] = []
        guard.on_review = self._note

    def rolling(self) -> tuple[Floats, dict[str, Floats], int]:
        """Return counts of events, the contenders' accuracies there, and the tests behind each."""
        events, sums = map(np.array, zip(*self._samples, strict=True))
        span = max(len(events) // 20, min(12 // self._stride, len(events) // 4), 1)
        hits, tests = (sums[span:] - sums[:-span]).transpose(1, 2, 0)
        accuracies = np.where(tests > tests[_SERVED] / 2, hits / np.maximum(tests, 1), np.nan)
        named = zip([*map(self._name, Contender), "served"], accuracies, strict=True)
        lines = {name: line for name, line in named if np.isfinite(line).any()}
        return events[span:], lines, round(tests[_SERVED].mean()) if tests.size else 0

    def plot(self) -> None:
        events, lines, tests = self.rolling()
        if len(events) < 2:
            raise InputError("there is nothing to plot: this run learned too few new records")
        figure = plots.new_figure(self._path, 11, 5)
        axes = figure.subplots()
        for number, (name, line) in enumerate(lines.items()):
            if name == "served":
                axes.plot(events, 100 * line, "silver", label=name, linewidth=5, zorder=1)
            else:
                axes.plot(events, 100 * line, f"C{number}", label=name, linewidth=1)
        for kind, color, dashes in (("switch", "gray", ":"), ("drift", "red", "--")):
            for number, mark in enumerate(m for m in self.marks if m.kind == kind):
                label = None if number else kind
                axes.axvline(mark.events, color=color, linestyle=dashes, linewidth=1, label=label)
        axes.set(xlabel="events", ylabel=f"accuracy over the last {tests:,} tests (%)")
        figure.legend(loc="outside right upper")
        plots.save_figure(figure, self._path)

    def _note(self, guard: Guard, events: int) -> None:
        active = guard.present()
        totals = _totals(guard)
        added, self._last = totals - self._last, totals
        self._sums[:, [*active, _SERVED]] += added[:, [*active, self._served]]
        self._served, self._blocks = guard.champion, self._blocks + 1
        if guard.changes and guard.changes[-1].events > self._since:
            new = (change for change in guard.changes if change.events > self._since)
            self.marks += [change for change in new if change.kind in ("switch", "drift")]
            del self.marks[:-_MOST_MARKS]
        self._since = events
        if self._blocks % self._stride == 0:
            self._samples.append((events, self._sums.copy()))
        if len(self._samples) > _MOST_SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride


def _totals(guard: Guard) -> Floats:
    board = guard.board
    return np.array([board.hits[EVER], np.full(len(Contender), board.tests[EVER])])
