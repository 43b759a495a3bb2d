"""An online learner as the engine, the checkpoints and the groups know it."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from streamdml.errors import InputError
from streamdml.features import Features
from streamdml.metric import Metric
from streamdml.model.counts import Counts
from streamdml.model.events import (
    Chunklet,
    Event,
    Labeled,
    Pair,
    Tombstone,
    Triplet,
    Unlabeled,
    kind_of,
)
from streamdml.model.protocol import Model
from streamdml.model.summary import ModelSummary, Round, all_features
from streamdml.online import averaging, peers
from streamdml.online.pairs import PairQueue
from streamdml.storage import Format, State
from streamdml.validation.values import Floats

if TYPE_CHECKING:
    from streamdml.online.base import OnlineLearner

FORMAT = Format(kind="learner", version=1, title="saved learner")

_SHORTEST_BATCH = 32


class OnlineModel(Model):
    """The model of an online learner. It predicts each labelled event before it learns from it.

    In a group its maps are averaged, unless a subclass has its own `summarize_map`, `merge_maps`
    and `adopt_maps`.
    """

    format = FORMAT
    takes = frozenset({Labeled, Pair, Triplet, Chunklet})

    def __init__(self, learner: "OnlineLearner") -> None:
        self._learner, self.core = learner, learner._core
        self._peers: peers.PeerRows | None = None
        self._insert_peers_at = 0  # a count of labelled events

    @property
    def learner(self) -> "OnlineLearner":
        return self._learner

    @property
    def features(self) -> Features:
        return self.core.features

    @property
    def metric(self) -> Metric:
        return self.core.metric

    # Events

    def apply(self, event: Event, position: Any, counts: Counts) -> int:
        learner, w = self._learner, event.weight
        if type(event) is Pair and self._pairs.add(
            event.a, event.b, event.similar, event.distance, w
        ):
            return 1
        self._pairs.flush()
        match event:
            case Labeled():
                row = learner._query_bytes(event.x)
                baseline, predicted = self.core.predict_baseline(row), self.core.predict(row)
                learner.learn_one(event.x, event.y, w, event.id)
                counts.add_predictions(1, predicted == event.y, baseline == event.y)
            case Pair():
                learner.learn_pair(event.a, event.b, event.similar, distance=event.distance, w=w)
            case Triplet():
                learner.learn_triplet(event.anchor, event.near, event.far, w)
            case Chunklet():
                others = event.differs_from or ()
                learner.learn_chunklet(event.points, w, group=event.group, differs_from=others)
            case Unlabeled():
                raise InputError(f"{self.name} cannot learn from unlabeled points")
            case Tombstone():
                raise InputError("a tombstone holds no event")
            case _:
                raise InputError(f"{kind_of(event)} events are for --learner feedback")
        return 1

    def apply_rows(self, rows: Floats, labels: Sequence[Hashable], counts: Counts) -> bool:
        """Predict each row and then learn it, which is progressive validation."""
        core, correct, baseline_correct = self.core, 0, 0
        try:
            core.window.require_room(labels)
        except InputError:
            return False
        for row, label in zip(map(bytes, rows), labels, strict=True):
            baseline_correct += core.predict_baseline(row) == label
            correct += core.predict(row) == label
            core.learn_row(row, label, 1.0, None)
        counts.add_predictions(len(labels), correct, baseline_correct)
        return True

    def check_columns(self, names: Sequence[str]) -> None:
        self._learner.predict_one(dict.fromkeys(names))

    def end_batch(self) -> None:
        self._pairs.flush()

    @cached_property
    def _pairs(self) -> PairQueue:
        return PairQueue(self.core)

    # State

    def settings(self) -> dict[str, Any]:
        return self.core.settings()

    def state(self) -> State:
        return self.core.state()

    def restore(self, state: State) -> None:
        self.core.restore(state)

    def replace_with(self, other: Self) -> None:
        # In place, as other models of the same learner hold its core too.
        self.core.__dict__ = vars(other.core) | self.core.options()

    def reset(self, metric: Metric) -> None:
        self.core.reset(metric)

    # Groups

    def adopt_features(self, features: Features) -> None:
        self.core.adopt_features(features)

    def summarize(self) -> ModelSummary:
        core = self.core
        columns = core.baseline_arrays.columns.copy()
        summary = ModelSummary(core.features, {"events": core.events}, {"columns": columns})
        peers.add_sample(core, summary)
        self.summarize_map(summary)
        return summary

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        self.merge_maps(summaries)
        self.core.events = sum(summary.values["events"] for summary in summaries)

    def prepare_to_predict(self, summaries: Sequence[ModelSummary]) -> None:
        """Fill the window with the summaries' rows. The metric stays as it is."""
        chosen = peers.choose(self.core, summaries, self.core.window_size)
        if chosen.labels:
            peers.insert(self.core, chosen)

    def adopt(self, round: Round, counts: Counts) -> None:
        core = self.core
        if round.changed:
            self.adopt_maps(round)
        if round.others:
            averaging.scale_learning_rate(core, round.everyone)
            core.adopt_features(all_features(core.features, round.others))
            chosen = peers.choose(core, round.others, core.window_size * 3 // 4)
            self.note_peer_rows(chosen)
            peers.add_groups(core, round.others)
            self._peers = chosen if chosen.labels and counts.labeled else None

    def start_batch(self, counts: Counts) -> int | None:
        """Insert the peer rows, and again whenever its own rows begin to push them out."""
        if self._peers is None:
            return None
        if counts.labeled >= self._insert_peers_at:
            peers.insert(self.core, self._peers)
            own_room = self.core.window_size - len(self._peers.labels)
            self._insert_peers_at = counts.labeled + min(own_room, counts.labeled)
        return max(self._insert_peers_at - counts.labeled, _SHORTEST_BATCH)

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
