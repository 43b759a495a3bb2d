"""A learner for dense rows as the engine, the checkpoints and the groups know it."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import (
    Event,
    Pair,
)
from streamdml.base.model.outputs import Baselines, Output, Scored
from streamdml.base.model.protocol import Merger
from streamdml.base.model.summary import ModelSummary, Round, all_features
from streamdml.base.storage import State, keys_to_json
from streamdml.base.validation.values import Floats
from streamdml.compiled.layout import Column
from streamdml.errors import InputError
from streamdml.online import averaging, peers
from streamdml.online.base_model import LearnerModel
from streamdml.online.core import Core
from streamdml.online.forgetting import ForgetRequests, Stamp
from streamdml.online.migrations import witnesses_in
from streamdml.online.pairs import PairQueue
from streamdml.online.voting import EUCLIDEAN
from streamdml.online.witnesses import FeatureWitnesses

if TYPE_CHECKING:
    from streamdml.online.base import OnlineLearner

_SHORTEST_BATCH = 32


class OnlineModel(LearnerModel[Core], Merger):
    """The model of a learner for dense rows.

    In a group its maps are averaged, unless a subclass has its own `summarize_map`, `merge_maps`
    and `adopt_maps`.
    """

    def __init__(self, learner: "OnlineLearner") -> None:
        super().__init__(learner)
        self._peers: peers.PeerRows | None = None
        self._insert_peers_at = 0  # a count of labelled events

    @property
    def known_features(self) -> Features:
        return self.core.features

    # Events

    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        if type(event) is Pair and self._pairs.add(
            event.a, event.b, event.similar, event.distance, event.weight
        ):
            return ()
        self._pairs.flush()
        return super().apply(event, position)

    def predictions(self, x: Any) -> tuple[Any, ...]:
        return _predictions(self._comparing_core(), self._learner._query_bytes(x))

    def apply_rows(self, rows: Floats, labels: Sequence[Hashable]) -> Sequence[Scored] | None:
        """Predict each row and then learn it, which is progressive validation."""
        core, predictions = self._comparing_core(), []
        try:
            core.require_room(labels)
        except InputError:
            return None
        learn_row = self._journal.learn_row
        with self._journal.lock:
            for row, label in zip(map(bytes, rows), labels, strict=True):
                predictions.append(_predictions(core, row))
                learn_row(row, label, 1.0, None)
        return [
            Scored(y, p[0], Baselines(1, *p[1:])) for y, p in zip(labels, predictions, strict=True)
        ]

    def _comparing_core(self) -> Core:
        """Return the core, whose vote from now on also learns under Euclidean distance."""
        core = self._journal.core
        if core.voting is not None and len(core.voting.votes) <= EUCLIDEAN:
            with self._journal.unlogged():
                core.voting.add_euclidean(core)
        return core

    def end_batch(self) -> None:
        self._pairs.flush()

    @cached_property
    def _pairs(self) -> PairQueue:
        return PairQueue(self._journal)

    def _forget(self, digests: Collection[int], requests: Mapping[int, Stamp]) -> None:
        super()._forget(digests, requests)
        # All peer rows have left the window, and those that are not forgotten go back in.
        self._peers, self._insert_peers_at = self._peers and self._peers.without(digests), 0

    # Groups

    def merger(self) -> Merger:
        return self

    def adopt_features(self, features: Features) -> None:
        """Take on the group's features. An older release's have the first rows' categories."""
        with self._journal.unlogged() as core:
            if (numbers := features.without_categories()).width:
                core.adopt_features(numbers)

    def summarize(self) -> ModelSummary:
        core = self.core
        provisional = [
            n for n in core.admission.provisional(core.events) if type(n) is not Indicator
        ]
        provisional += core.private_features()
        values = {"events": core.events, "provisional": keys_to_json(provisional)}
        arrays = {"columns": core.baseline_arrays.columns, "witnesses": core.witnesses.table}
        summary = ModelSummary(core.features, *State(values, arrays).copy())
        core.forget_requests.add_to(summary.arrays)
        peers.add_sample(core, summary)
        self.summarize_map(summary)
        return summary

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        with self._journal.unlogged() as core:
            self._adopt_requests(summaries)
            if learned := self._usable(summaries):
                self.merge_maps(learned)
                self._adopt_witnesses(learned)
                core.map_changed()
            core.events = sum(summary.values["events"] for summary in summaries)

    def prepare_to_predict(self, summaries: Sequence[ModelSummary]) -> None:
        """Fill the window with the summaries' rows. The metric stays as it is."""
        with self._journal.unlogged() as core:
            self._adopt_requests(summaries)
            chosen = peers.choose(core, summaries, core.window_size)
            if chosen.labels:
                peers.insert(core, chosen)

    def adopt(self, round: Round, counts: Counts) -> bool:
        with self._journal.unlogged() as core:
            has_forgotten = self._adopt_requests(round.others)
            changed, everyone, others = map(self._usable, round[:3])
            if changed:
                self.adopt_maps(Round(changed, everyone, others, round.cache))
                core.map_changed()
            if others:
                averaging.scale_learning_rate(core, everyone)
                core.adopt_features(all_features(core.features, others))
                chosen = peers.choose(core, others, core.window_size * 3 // 4)
                self.note_peer_rows(chosen)
                peers.add_groups(core, others)
                self._peers = chosen if counts.labeled else None
            self._adopt_witnesses([*changed, *others])
        return has_forgotten

    def start_batch(self, counts: Counts) -> int | None:
        """Insert the peer rows, and again whenever its own rows begin to push them out."""
        self._is_in_group = True
        if self._peers is None or not self._peers.labels:
            return None
        if counts.labeled >= self._insert_peers_at:
            with self._journal.unlogged() as core:
                peers.insert(core, self._peers)
            own_room = core.window_size - len(self._peers.labels)
            self._insert_peers_at = counts.labeled + min(own_room, counts.labeled)
        return max(self._insert_peers_at - counts.labeled, _SHORTEST_BATCH)

    def _adopt_requests(self, summaries: Sequence[ModelSummary]) -> bool:
        """Forget what other partitions were asked to. Tell whether any request was new."""
        theirs, own = ForgetRequests(), self.core.forget_requests
        for summary in summaries:
            theirs.add(theirs.news_in(ForgetRequests.from_arrays(summary.arrays)))
        if news := own.news_in(theirs):
            self._forget(news.keys(), news)
        return bool(news)

    def _usable(self, summaries: Sequence[ModelSummary]) -> list[ModelSummary]:
        """Return the summaries that have learned something, less what has been forgotten since."""
        current = [self._current(summary) for summary in summaries if summary.values["events"]]
        return [summary for summary in current if len(summary.erased) < summary.features.width]

    def _current(self, summary: ModelSummary) -> ModelSummary:
        if not summary.features.named:
            return summary
        news = ForgetRequests.from_arrays(summary.arrays).news_in(self.core.forget_requests)
        witnesses = FeatureWitnesses(summary.features, witnesses_in(summary))
        counts, events = summary.arrays["columns"][Column.COUNT], summary.values["events"]
        erased = set(witnesses.forget(news, counts, events, ())) if news else ()
        arrays = summary.arrays | {"witnesses": witnesses.table}
        return summary._replace(arrays=arrays, erased=erased)

    def _adopt_witnesses(self, summaries: Sequence[ModelSummary]) -> None:
        for summary in summaries:
            if summary.features.named:
                theirs = FeatureWitnesses(summary.features, summary.arrays["witnesses"])
                self.core.witnesses.adopt(theirs)

    def summarize_map(self, summary: ModelSummary) -> None:
        """Add to a summary what `merge_maps` and `adopt_maps` need."""
        averaging.add_maps(self.core, summary)

    def merge_maps(self, summaries: Sequence[ModelSummary]) -> None:
        """Serve the map of all the summaries, over all of their features."""
        averaging.serve_mean(self.core, summaries)

    def adopt_maps(self, round: Round) -> None:
        """Carry on learning from the maps in the summaries that have changed."""
        averaging.adopt_means(self.core, round)

    def note_peer_rows(self, rows: peers.PeerRows) -> None:
        """Use a round's peer rows outside the window. By default this does nothing."""


def _predictions(core: Core, row: bytes) -> tuple[Any, ...]:
    """Return the learner's label, the baseline's, and that of its vote under Euclidean distance."""
    baseline, predict = core.predict_baseline(row), core.task.predict
    if core.voting is None:
        return predict(core, row), baseline
    return predict(core, row), baseline, predict(core, row, EUCLIDEAN)
