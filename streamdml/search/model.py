"""A ranker as the engine, the checkpoints and the groups know it."""

import inspect
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from streamdml.base.features import Features
from streamdml.base.linalg import rotation
from streamdml.base.metric import Metric
from streamdml.base.model.average import mean_map
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import (
    Click,
    Event,
    Forget,
    Impression,
    Item,
    Origin,
    Rating,
    Tombstone,
    kind_of,
    origin_of,
)
from streamdml.base.model.outputs import Applied, Output, Rejection
from streamdml.base.model.protocol import Merger, Model, Scorer, Traits, name_of
from streamdml.base.model.summary import ModelSummary, Round
from streamdml.base.storage import State, stored_key
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.search.format import FORMAT
from streamdml.search.items import Items
from streamdml.search.join import Arrival
from streamdml.search.locking import YieldingLock
from streamdml.search.report import HybridReport, RankerReport
from streamdml.search.state import locked

if TYPE_CHECKING:
    from streamdml.search.ranker import FeedbackRanker

# With many guards, a false positive is likelier. So this fraction of the feedback must agree.
_QUORUM = 1 / 3
_CROSS_FIT = stored_key("cross_fit")


class RankerModel(Model, Merger):
    """The model of a ranker. A click that comes before its impression counts once that has come."""

    traits = Traits(FORMAT, {Item, Impression, Click, Rating, Tombstone, Forget})

    def __init__(self, ranker: "FeedbackRanker") -> None:
        self._ranker, self._lock = ranker, ranker._lock

    @property
    def learner(self) -> "FeedbackRanker":
        return self._ranker

    @property
    def name(self) -> str:
        return name_of(self)

    @property
    def known_features(self) -> Features:
        return self._ranker._features

    @property
    def metric(self) -> Metric:
        return self._ranker.metric

    @property
    def item_store(self) -> Items:
        return self._ranker._items

    # Events

    @locked
    def apply(self, event: Event, position: Any) -> list[Output]:
        return [Applied(self._apply(event, position)), *self._rejections()]

    def _apply(self, event: Event, position: Any) -> int:
        ranker, origin = self._ranker, origin_of(position)
        stamp = getattr(position, "timestamp", -1)  # Kafka's, or the service's, in milliseconds
        source = origin.topic and f"{origin.topic}/{origin.partition}"
        arrival = Arrival(source, None if stamp < 0 else stamp / 1000)
        match event:
            case Impression():
                return ranker._impression(event, arrival)
            case Click():
                return ranker._click(event, arrival, [*origin])
            case Rating():
                fields = event.query, event.item, event.liked
                ranker.learn_rating(*fields, w=event.weight, query_key=event.query_key)
            case Forget():
                if event.user is None:
                    raise InputError('a ranker forgets a "user": an item event deletes an item')
                ranker._forget([event.user])
            case Item(x=None):
                ranker.remove_items([event.id])
            case Item():
                ranker.add_items([event.id], [event.x])
            case Tombstone():
                ranker.remove_items(self._named_by(event.key))
            case _:
                raise InputError(
                    f"{self.name} cannot learn from {kind_of(event)} events, only from items, "
                    "impressions, clicks and ratings"
                )
        return 1

    def _rejections(self) -> list[Rejection]:
        rejections = []
        for click, reason in self._ranker._refusals():
            fields = {"type": "click"} | click._asdict()
            for name, default in (("item", None), ("weight", 1.0)):
                if fields[name] == default:
                    del fields[name]
            origin = Origin(*(fields.pop("origin") or ("", 0, 0)))
            rejections.append(Rejection(origin, fields, reason))
        return rejections

    @locked
    def end_stream(self, flush: bool) -> list[Rejection]:
        self._ranker._flush(keep_open=not flush)
        return self._rejections()

    def report(self) -> RankerReport:
        return RankerReport(**self._ranker.counts, lead=self._ranker.lead)

    def _named_by(self, key: bytes) -> list[str | int]:
        """Return the item that a record's key names, if any: as text, or as JSON with one value."""
        id: Any = (text := key.decode(errors="replace"))
        if text not in self.item_store:
            try:
                id = json.loads(text)
            except (ValueError, RecursionError):
                return []
        while isinstance(id, dict):  # Debezium's key, perhaps in Connect's envelope
            fields = [id[name] for name in ("payload", "id") if name in id] or list(id.values())
            if len(fields) != 1:
                raise InputError(f"the tombstone's key {brief(text)} names no single item")
            (id,) = fields
        return [
            each for each in (id, str(id)) if type(each) in (str, int) and each in self.item_store
        ][:1]

    # State

    def settings(self) -> dict[str, Any]:
        options = inspect.signature(self._ranker._constructor).parameters
        return {name: getattr(self._ranker, name) for name in options}

    def saved_state(self) -> State:
        return self._ranker._state()

    @locked
    def restore_state(self, state: State) -> None:
        self._ranker._restore(state)

    @locked
    def replace_with(self, other: Self) -> None:
        vars(self._ranker).update(vars(other._ranker), _lock=self._lock)

    @locked
    def roll_back_to(self, metric: Metric) -> None:
        self._ranker._reset(metric)

    # Groups

    def merger(self) -> Merger:
        return self

    def adopt_features(self, features: Features) -> None:
        self._ranker._adopt(features)

    def summarize(self) -> ModelSummary:
        ranker = self._ranker
        summary = ModelSummary(ranker._features, dict(ranker._counts), {})
        if ranker._counts["switches"] and ranker._served is not None:
            summary.arrays["served"] = ranker._served
        if ranker._cross_fit is not None:
            summary.arrays[_CROSS_FIT] = ranker._cross_fit.maps.copy()
            ranker._cross_fit.clusters.share(summary.arrays)
        return summary

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        """Serve the mean of the metrics that have passed a guard. It changes only when one has."""
        ranker = self._ranker
        counts = {name: sum(each.values[name] for each in summaries) for name in ranker._counts}
        proven = [each for each in summaries if "served" in each.arrays]
        if proven and sum(each.values["learned"] for each in proven) >= _QUORUM * counts["learned"]:
            maps = [each.arrays["served"] for each in proven]
            ranker._serve(_mean(maps, [each.values["served_at"] for each in proven]))
        else:
            counts["served_at"] = 0
        ranker._counts = counts

    @locked
    def adopt(self, round: Round, counts: Counts) -> bool:
        """Average each fold's map, and give the frequent queries the same fold everywhere."""
        summaries = [each for each in round.changed if _CROSS_FIT in each.arrays]
        cross_fit, cache = self._ranker._cross_fit, round.cache
        if cross_fit is None or not summaries:
            return False
        for each in summaries:
            if len(each.arrays.get("leaders", ())):
                cross_fit.clusters.adopt(each.arrays["leaders"], each.arrays["leader_buckets"])
        for fold in range(2):
            if fold not in cache:
                maps = [each.arrays[_CROSS_FIT][fold].astype(np.float64) for each in summaries]
                cache[fold] = _mean(maps, [each.values["learned"] for each in summaries])
            # Steps mix a map with its prior, and the candidate mixes the folds, so all must align.
            key, mean = (fold, cross_fit.prior.tobytes()), cache[fold]
            if key not in cache:
                cache[key] = rotation(mean, cross_fit.prior.astype(np.float64)) @ mean
            cross_fit.maps[fold] = cache[key]
        return False


class HybridModel(RankerModel):
    """The model of a `HybridRanker`, whose counts and tastes cannot be averaged as a map can."""

    traits = RankerModel.traits._replace(is_its_metric=False)

    def report(self) -> HybridReport:
        return HybridReport(**self._ranker.counts, lead=self._ranker.lead)

    def scorer(self) -> Scorer:
        vars(self._ranker)["_lock"] = vars(self)["_lock"] = YieldingLock()
        return cast(Scorer, self._ranker)

    def merger(self) -> Merger:
        raise InputError(
            "a HybridRanker (--learner hybrid) cannot learn in a group: run one consumer with "
            "--state, or use --learner feedback"
        )


def _mean(maps: Sequence[Floats], weights: Sequence[float]) -> Floats:
    rank, width = maps[0].shape
    return mean_map(maps, weights, np.ones(width), rank)
