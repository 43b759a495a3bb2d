"""A dense learner in a group, whose partitions average their maps and exchange some rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.journal import Journal
from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import Merger
from streamdml.base.model.summary import ModelSummary, Round, all_features
from streamdml.base.storage import State, keys_to_json
from streamdml.compiled.layout import Column, Floats
from streamdml.online.core import Core
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.forgetting import ForgetRequests
from streamdml.online.group import averaging, sample
from streamdml.online.migrations.version3 import migrated_summary
from streamdml.online.schema.dense import DenseSchema
from streamdml.online.schema.witnesses import FeatureWitnesses

_SHORTEST_BATCH = 32
_LARGEST_RATE_SCALE = 2.5


class AveragingMerger(Merger):
    """A merger that averages maps. A subclass may merge them in another way."""

    def __init__(self, journal: Journal[Core]) -> None:
        self._journal, self.core = journal, journal.core
        self.schema = cast(DenseSchema, self.core.schema)
        self.embedding = cast(DenseEmbedding, self.core.embedding)

    def adopt_features(self, features: Features) -> None:
        """Take on the group's numbers. Categories come only by their witnesses."""
        with self._journal.unlogged() as core:
            if (numbers := features.without_categories()).width:
                core.set_features(numbers)

    def summarize(self) -> ModelSummary:
        core, schema = self.core, self.schema
        provisional = [
            n for n in schema.admission.provisional(core.events) if type(n) is not Indicator
        ]
        provisional += schema.private_features(core.events)
        values = {"events": core.events, "provisional": keys_to_json(provisional)}
        arrays = {"columns": self.embedding.columns, "witnesses": schema.witnesses.table}
        summary = ModelSummary(schema.features, *State(values, arrays).copy())
        if core.forget_requests.stamps:
            summary.arrays["forgotten"] = core.forget_requests.table
        sample.add_sample(core, self.embedding, summary)
        self.summarize_map(summary)
        return summary

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        with self._journal.unlogged() as core:
            self._adopt_requests(summaries)
            if learned := self._usable(summaries):
                self.merge_maps(learned)
                self._adopt_witnesses(learned)
            core.events = sum(summary.values["events"] for summary in summaries)

    def prepare_to_predict(self, summaries: Sequence[ModelSummary]) -> None:
        """Fill the window with the summaries' rows. The metric stays as it is."""
        with self._journal.unlogged() as core:
            self._adopt_requests(summaries)
            chosen = sample.choose(
                core, list(map(migrated_summary, summaries)), core.index.window_size
            )
            sample.insert(core, self.embedding, chosen)

    def adopt(self, round: Round, counts: Counts) -> bool:
        with self._journal.unlogged() as core:
            has_forgotten = self._adopt_requests(round.others)
            changed, everyone, others = map(self._usable, round[:3])
            if changed:
                self.adopt_maps(Round(changed, everyone, others, round.cache))
            if others:
                self._scale_learning_rate(everyone)
                core.set_features(all_features(self.schema.features, others))
                chosen = sample.choose(core, others, core.index.window_size * 3 // 4)
                sample.offer_to_solver(core, chosen)
                sample.add_groups(core, self.embedding, others)
                core.peers = [chosen] * bool(counts.rows)
            self._adopt_witnesses([*changed, *others])
        return has_forgotten

    def _scale_learning_rate(self, summaries: Sequence[ModelSummary]) -> None:
        """Raise the learning rate of a learner that sees only its part of the stream.

        Each of P learners takes 1/P of the steps, at a rate that has fallen √P times less. Steps of
        √P times the length make up for that, and the average takes out their extra noise.
        """
        weights = np.array([summary.weight for summary in summaries])
        learners = weights.sum() ** 2 / np.square(weights).sum()
        self.embedding.learning_rate_scale = min(float(np.sqrt(learners)), _LARGEST_RATE_SCALE)

    def start_batch(self, counts: Counts) -> int | None:
        """Insert the peer rows, and again whenever its own rows begin to push them out."""
        core = self.core
        core.is_in_group = True
        if not (core.peers and (peers := core.peers[0]).labels):
            return None
        if counts.rows >= core.insert_peers_at:
            with self._journal.unlogged():
                sample.insert(core, self.embedding, peers)
            own_room = core.index.window_size - len(peers.labels)
            core.insert_peers_at = counts.rows + min(own_room, counts.rows)
        return max(core.insert_peers_at - counts.rows, _SHORTEST_BATCH)

    def _adopt_requests(self, summaries: Sequence[ModelSummary]) -> bool:
        """Forget what other partitions were asked to. Tell whether any request was new."""
        theirs, own = ForgetRequests(), self.core.forget_requests
        for summary in summaries:
            theirs.add(theirs.news_in(ForgetRequests(summary.arrays.get("forgotten"))))
        if news := own.news_in(theirs):
            self.core.forget(news.keys())
            own.add(news)
        return bool(news)

    def _usable(self, summaries: Sequence[ModelSummary]) -> list[ModelSummary]:
        """Return the summaries that have learned something, less what has been forgotten since."""
        current = [self._current(summary) for summary in summaries if summary.values["events"]]
        return [summary for summary in current if len(summary.erased) < summary.features.width]

    def _current(self, summary: ModelSummary) -> ModelSummary:
        if not (summary := migrated_summary(summary)).features.named:
            return summary
        news = ForgetRequests(summary.arrays.get("forgotten")).news_in(self.core.forget_requests)
        witnesses = FeatureWitnesses(summary.features, summary.arrays["witnesses"].copy())
        counts, events = summary.arrays["columns"][Column.COUNT], summary.values["events"]
        erased = set(witnesses.forget(news, counts, events, ())) if news else ()
        arrays = summary.arrays | {"witnesses": witnesses.table}
        return summary._replace(arrays=arrays, erased=erased)

    def _adopt_witnesses(self, summaries: Sequence[ModelSummary]) -> None:
        for summary in summaries:
            if summary.features.named:
                theirs = FeatureWitnesses(summary.features, summary.arrays["witnesses"])
                self.schema.witnesses.adopt(theirs)

    # The maps

    def summarize_map(self, summary: ModelSummary) -> None:
        """Add the live map, which is averaged, and the champion, which is published."""
        embedding = self.embedding
        live = "served" if embedding.champion is None else "live"
        summary.arrays[live] = embedding.latest_components()
        if embedding.champion is not None:
            summary.arrays["served"] = embedding.champion.copy()
        # What the live map has learned holds on scaled features, unless it began as a given one.
        summary.values.update(averaged=[live], scaled=[live] * (embedding.init is None))

    def merge_maps(self, summaries: Sequence[ModelSummary]) -> None:
        """Serve the map of all the summaries, over all of their features."""
        self.pool_features(summaries, exact=False)
        self.core.restart(self._mean(summaries, "served"))

    def adopt_maps(self, round: Round) -> None:
        """Carry on learning from the mean of the live maps that have changed."""
        self.pool_features(round.changed, exact=False)
        key = self.schema.features.columns, self.embedding.columns[Column.SCALE].tobytes()
        if key not in round.cache:
            round.cache[key] = self._mean(round.changed, None)
        self.embedding.replace_map(round.cache[key])
        self.embedding.follow(exactly=True)

    def pool_features(self, summaries: Sequence[ModelSummary], *, exact: bool) -> None:
        self.core.set_features(all_features(self.schema.features, summaries))
        averaging.pool_columns(self.embedding.columns, self.schema.features, summaries, exact=exact)

    def _mean(self, summaries: Sequence[ModelSummary], name: str | None) -> Floats:
        scales, rank = self.embedding.columns[Column.SCALE], len(self.embedding.components)
        return averaging.mean_of(summaries, name, self.schema.features, scales, rank)
