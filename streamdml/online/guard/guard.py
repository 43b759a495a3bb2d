"""The choice of the champion: the live map, a snapshot, a solver's result or Euclidean distance."""

import logging
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamdml.base import blas
from streamdml.base.linalg import rotation
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled import tracking
from streamdml.compiled.layout import Column, DistanceStat, Floats, Slots
from streamdml.online.embedding.linear import LinearEmbedding
from streamdml.online.guard import rules
from streamdml.online.guard.drift import DriftMonitor
from streamdml.online.guard.pairs import JUDGED, MEASURED, PairTests, Tested
from streamdml.online.guard.scoreboard import LONG, Contender, Scoreboard
from streamdml.online.head.base import Head
from streamdml.online.index.dense import DiagonalView, View

_log = logging.getLogger("streamdml")

COUNTED = ("switches", "drifts", "solves", "failed_solves", "skipped_solves")
_EUCLIDEAN, _STANDARDIZED, _LIVE, _SNAPSHOT, _SOLVED, _CHALLENGER = _ALL = tuple(Contender)
_CHANGES_KEPT = 100
_SHORTEST_PERIOD = 250
_MOST_PAIRS, _FEWEST_TESTS, _RAREST_LOOK = 250, 16, 32  # between two reviews, or looks
_GOLDEN = (5**0.5 - 1) / 2


def sampled_rows(events: int) -> int:
    """Return how many rows the one after these events stands for, or 0 if it is not in the sample.

    That has every row at first, and in the end an eighth. The golden ratio spreads them evenly, and
    falls in step with no period of a stream.
    """
    rows = 8 if events >= 4096 else 1 << (events >> 10).bit_length()
    return rows if events * _GOLDEN % 1 * rows < 1 else 0


class Change(NamedTuple):
    """A switch, a drift, a solve, a failed solve or a skipped solve, as `kind` says."""

    events: int
    kind: str
    detail: str


class Guard(Saved):
    """The contenders, which evidence tests before it is learned from, and the champion among them.

    All of it is scheduled by counts of events, so the same evidence always has the same outcome.
    """

    saved = {
        "champion": Contender,
        "rule": str,
        "counts": dict[str, int],
        "changes": list[Change],
        "board": Saved,
        "pairs": Saved,
        "monitor": Saved,
        "_rules": rules.Rules,
        "_results": list[list[tuple[float, float]]],
        "_stats": Array(len(Contender), len(DistanceStat), 3),
        "_units": tuple[float, float],
        **dict.fromkeys(
            ("_euclidean", "_standardized", "_snapshot", "_solved", "_challenger"), Saved
        ),
        **dict.fromkeys(("look_at", "_reviewed_at", "_copy_at", "_recovering_until"), int),
    }

    def __init__(
        self, embedding: LinearEmbedding, head: Head, monitor: DriftMonitor | None
    ) -> None:
        self._embedding, self._index, self._head = embedding, embedding.index, head
        self.period = max(self._index.window_size, _SHORTEST_PERIOD)
        self.champion, self.rule = _LIVE, ""  # `rule` names the live map, by its step
        self.counts, self.changes = dict.fromkeys(COUNTED, 0), list[Change]()
        self.board, self.monitor, self._rules = Scoreboard(), monitor, rules.Rules()
        self.pairs = PairTests(embedding, min(self.period // 4, _MOST_PAIRS))
        self.on_review: Callable[[Guard, int], None] | None = None
        self._results: list[list[tuple[float, float]]] = []  # of the labelled rows since a review
        self._stats = np.zeros((len(Contender), len(DistanceStat), 3))  # for `predict_pair`
        self._units = 1.0, 1.0  # The Euclidean distances take on that of any given distances.
        self._euclidean, self._standardized = DiagonalView(), DiagonalView()
        self._snapshot, self._solved, self._challenger = View(), View(), View()
        fixed = self._euclidean, self._standardized, self._snapshot, self._solved, self._challenger
        self._views = dict(
            zip([each for each in Contender if each is not _LIVE], fixed, strict=True)
        )
        self.look_at = self._reviewed_at = self._recovering_until = 0
        self._copy_at = self.period
        self._update_euclideans()
        if embedding.components.size:  # A user's own metric stays until another is clearly better.
            self._copy(_SNAPSHOT, embedding.components, _LIVE)
            self._rules.snapshot_accuracy = 1.0

    def restored(self) -> None:
        is_whole = all(len(each) == len(Contender) for each in self._results)
        if (
            not is_whole
            or self.counts.keys() != set(COUNTED)
            or self.champion not in self.present()
        ):
            raise ValueError("the guard's parts do not match")
        self._embedding.champion_stats = self._stats[self.champion]

    # What users read

    def present(self) -> list[Contender]:
        return [c for c in _ALL if c is _LIVE or self._views[c].components is not None]

    def name(self, contender: Contender) -> str:
        names = {_LIVE: self.rule or "lmnn", _SNAPSHOT: "kept"}
        return names.get(contender, contender.name.lower())

    def scores(self) -> dict[str, float]:
        """Return each contender's recent accuracy, best first."""
        accuracies, present = (
            self.board.accuracy(LONG),
            self.present() * bool(self.board.tests[LONG]),
        )
        return {self.name(c): accuracies[c] for c in sorted(present, key=lambda c: -accuracies[c])}

    def lead(self) -> float:
        """Return the champion's score less the best of the others, or 0 if there are none."""
        scores = self.scores()
        own = scores.pop(self.name(self.champion), 0.0)
        return own - max(scores.values(), default=own)

    def record(self, events: int, count: str, detail: str, level: int = logging.INFO) -> None:
        kind = "switch" if count == "switches" else count.replace("_", " ").removesuffix("s")
        self.counts[count] += 1
        self.changes = [*self.changes, Change(events, kind, detail)][-_CHANGES_KEPT:]
        _log.log(level, "%s at event %s: %s", kind, f"{events:,}", detail)

    # Tests

    def test_row(
        self, point: bytes, code: float, share: float | None, events: int, delay: int
    ) -> None:
        """Test on a labelled row, without the `delay` latest ones, which a prediction would lack.

        `share` is what its nearest rows gave its label when it was predicted, if that is known.
        """
        if self.monitor is not None and share is not None:
            self.monitor.waiting.append(share < 0.5)
        is_wary = self._rules.is_contested or events < self._recovering_until
        if not (is_wary or sampled_rows(events)) or not self._index.count:
            return
        if self._embedding.learning_rate or self._solved.components is not None:
            present, self.rule = self.present(), "lmnn"
            views = [(self._arrays(each), self._stats[int(each)]) for each in present]
            scores = self._head.test(views, point, code, delay)
            results = [scores[present.index(self.champion)]] * len(_ALL)  # An absent one ties.
            for each, score in zip(present, scores, strict=True):
                results[each] = score
            self._results.append(results)

    def _arrays(self, contender: Contender) -> Any:
        if contender is self.champion:
            return self._index.arrays
        if contender is _LIVE:
            return self._embedding.searched()
        return self._views[contender].over(self._index.arrays)

    def test_pairs(self, pairs: Floats, labels: Floats, are_distances: bool) -> None:
        self.rule = "lmnn" if self.rule == "lmnn" else "itml"
        self.pairs.add(pairs, *((labels, MEASURED) if are_distances else (1 - labels, JUDGED)))

    def test_triplet(self, points: Floats) -> None:
        self.rule = "lmnn"
        self.pairs.add([points[:2], points[::2]], [0, 1], self.pairs.count)

    def test_chunklet(self, rows: Floats, group: Hashable | None, others: list[Hashable]) -> None:
        """Test on the first point, with one of its own group and one of a group that differs."""
        last = self._embedding.last_points.peek
        for label, partners in enumerate([map(last, others), (*rows[1:2], last(group))]):
            for row in [row for row in partners if row is not None][:1]:
                self.test_pairs(np.array([[rows[0], row]]), np.array([label]), False)

    # Decisions

    def look(self, events: int) -> bool:
        """Review the tests, if there are enough of them. Tell whether a drift has begun."""
        self.look_at = events + min(events // 8 + 1, _RAREST_LOOK)
        results = []
        if len(self._results) >= _FEWEST_TESTS:
            flat = np.fromiter(chain.from_iterable(chain.from_iterable(self._results)), np.float64)
            results, self._results = [flat.reshape(-1, len(_ALL), 2)], []
        if results or self.pairs.room <= 0 or events < self.period:
            self._update_euclideans()
        if self.pairs.room <= 0:
            results.append(self._pair_results(self.present()))
        if tests := sum(map(len, results)):
            self.board.add(np.concatenate(results), events - self._reviewed_at)
        has_drifted = (
            self.monitor is not None and self.monitor.has_worsened() and self._on_drift(events)
        )
        if tests:
            self._review(self.present(), events)
        return has_drifted

    def _pair_results(self, present: list[Contender]) -> Floats:
        with blas.one_thread(self._embedding.components.size):
            tested = self.pairs.tested([self._views.get(each, self.pairs.live) for each in present])
        self._calibrate(present, tested)
        own = present.index(self.champion)
        if self.monitor is not None:
            self.monitor.waiting += (tested.scores[:, own] < 0.5).tolist()
        places = [present.index(each) if each in present else own for each in Contender]
        return tested.scores[:, places, None].repeat(2, axis=2)

    def _calibrate(self, present: list[Contender], tested: Tested) -> None:
        """Note how far apart each map puts the pairs, and match the unit of any given distances."""
        is_measured, units = tested.groups == MEASURED, list(self._units)
        for contender, squares in zip(present, tested.squares, strict=True):
            stats, given = self._stats[contender], tested.levels[is_measured]
            tracking.measure_pairs(stats, 1 - tested.levels[~is_measured], squares[~is_measured])
            is_usable = (given > 0) & (squares[is_measured] > 0)
            if contender < _LIVE and is_usable.any():
                ratios = np.log(given[is_usable]) - np.log(squares[is_measured][is_usable]) / 2
                units[contender] *= float(np.exp(shift := np.median(ratios).clip(-50, 50)))
                stats[:, 1] += 2 * shift
        self._units = units[0], units[1]
        self._update_euclideans()

    def _update_euclideans(self) -> None:
        """They have no form with fewer components than features."""
        rank, width = self._embedding.components.shape
        if rank == width > 0:
            weights = np.ones((1, width)), self._embedding.standardizing()
            for view, unit, own in zip(self._views.values(), self._units, weights, strict=False):
                view.follow(self._index.arrays, unit * own, 0.0)
            if self.champion < _LIVE:
                self._embedding.serve(self._components(self.champion), is_new=False)

    def _review(self, present: list[Contender], events: int) -> None:
        board, passed, self._reviewed_at = self.board, events - self._reviewed_at, events
        if (successor := self._rules.successor(board, self.champion, present, passed)) is not None:
            self.record(
                events, "switches", f"from {self.name(self.champion)} to {self.name(successor)}"
            )
            if self.champion is _LIVE and successor < _LIVE:  # That is the better start.
                self._restart_live(successor)
            self._serve(successor)
        if _CHALLENGER in present and rules.challenger_wins(board):
            self._copy(_SOLVED, self._components(_CHALLENGER), _CHALLENGER)
            self._challenger.replace(None)
        if events < self._recovering_until:
            # Or a map that has caught up would long be penalised for its earlier errors.
            board.fade(LONG, 0.25 ** (passed / self.period))
            if (source := rules.far_ahead_of_live(board, present)) is not None:
                self._restart_live(source)
        elif events >= self._copy_at and self.champion is not _SNAPSHOT:
            self._copy_at = events + self.period // 2
            if self._rules.should_copy(board, self.champion, _SNAPSHOT in present):
                self._copy(_SNAPSHOT, self._components(self.champion), self.champion)
        if self.on_review is not None:
            self.on_review(self, events)

    def _restart_live(self, source: Contender) -> None:
        self._embedding.restart(self._components(source))
        self._embedding.discount(0 if source < _LIVE else self.period)
        self._tie(_LIVE, source)

    def _on_drift(self, events: int) -> bool:
        self.record(events, "drifts", f"{self.name(self.champion)} has begun to err more")
        if events < self._recovering_until:
            return False
        self.board.shorten()
        self._embedding.discount(self.period)
        self._recovering_until = events + 2 * self.period
        return True

    def _components(self, contender: Contender) -> Floats:
        if contender is _LIVE:
            return self._embedding.exact_components()
        components = self._views[contender].components
        assert components is not None
        return np.diag(components[0]) if contender < _LIVE else components

    def _serve(self, champion: Contender) -> None:
        self.champion, self._embedding.champion_stats = champion, self._stats[champion]
        self._embedding.serve(
            None if champion is _LIVE else self._components(champion), is_new=True
        )

    def _copy(self, contender: Contender, components: Floats, like: Contender) -> None:
        """Give a contender another map, and the scores and distances of the one that it is like."""
        self._views[contender].replace(components)
        self._stats[contender] = (
            self._embedding.distance_stats if like is _LIVE else self._stats[like]
        )
        self._tie(contender, like)
        if contender is self.champion:
            self._serve(contender)

    def _tie(self, contender: Contender, other: Contender) -> None:
        self.board.tie(contender, other)
        for result in self._results:
            result[contender] = result[other]

    # Changes from outside

    @property
    def scales(self) -> Floats:
        return self._embedding.columns[Column.SCALE]  # type: ignore[no-any-return]

    def served_components(self) -> Floats:
        return self._components(self.champion)

    def offer(self, L: Floats) -> None:
        """Take a solver's result, to beat the last one if that is good, or else the champion."""
        served, scales = self.served_components(), self.scales
        # Features that came since the solve began have no part in it.
        L = np.pad(L, [(0, new - old) for new, old in zip(served.shape, L.shape, strict=True)])
        L = rotation(L * scales, served * scales) @ L
        is_good = (
            _SOLVED in self.present() and self.board.leads_over(self.champion)[LONG][_SOLVED] > 0
        )
        contender, like = (
            (_CHALLENGER, _SOLVED)
            if is_good or self.champion is _SOLVED
            else (_SOLVED, self.champion)
        )
        self._challenger.replace(None)
        self._copy(contender, L, like)
        self._stats[contender] = 0

    def restart(self, events: int) -> None:
        """Serve the map that the embedding has just restarted from, and start all else from it."""
        self._solved.replace(None)
        self._challenger.replace(None)
        self.pairs.clear()  # They would test maps that are gone.
        for each in Contender:
            self._tie(each, self.champion)
        self._copy(_SNAPSHOT, self._embedding.components, _LIVE)
        self._serve(_SNAPSHOT)
        self._rules.snapshot_accuracy, self._copy_at = 1.0, events + self.period

    def set_features(self, sources: Slots) -> None:
        """Follow the embedding, which has taken on other features."""
        for contender, view in self._views.items():
            old = None if contender < _LIVE else view.components
            view.replace(None if old is None else self._embedding.reshaped(old, sources))
        self.pairs.set_features(sources)
        self._update_euclideans()
        if self.champion not in self.present():
            self._serve(_LIVE)
