"""One partition's model, among others that learn from the rest of the stream."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

from streamdml.base.model.protocol import Predictor
from streamdml.base.model.summary import ModelSummary, Round
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.decoder import PLAIN, Decoder
from streamdml.stream.polled import Polled
from streamdml.stream.records import OnReject

_FIRST_ROUND = 64


class Shard:
    """A partition's model, with the records that it has yet to learn, a round at a time.

    Early rounds double in length, so that even a replay at full speed has exchanges in time.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        on_reject: OnReject,
        decoder: Decoder = PLAIN,
        dedupe: bool = False,
    ) -> None:
        self.checkpoint, self.model = checkpoint, checkpoint.model
        self.backlog: list[Any] = []
        self.must_be_saved = False
        self.engine, self._decoder = checkpoint.engine(on_reject, dedupe), decoder
        self._round_ends_at = 0
        self.start_round()

    @property
    def is_at_round_end(self) -> bool:
        return bool(self.backlog) and self.checkpoint.counts.events >= self._round_ends_at

    @property
    def is_waiting(self) -> bool:
        """Whether the model can take no event for now, as during a batch solve."""
        return self.model.room() == 0

    def start_round(self) -> None:
        events, self.must_be_saved = self.checkpoint.counts.events, False
        self._round_ends_at = events + max(events, _FIRST_ROUND)

    def learn(self) -> bool:
        """Learn from the backlog, as far as this round allows. Tell whether any was learned."""
        counts, before = self.checkpoint.counts, len(self.backlog)
        while self.backlog and not (self.is_at_round_end or self.is_waiting):
            most = min(self._round_ends_at - counts.events, self.model.room() or before)
            most = min(most, self.model.merger().start_batch(counts) or most)
            self.engine.run(Polled(self.backlog[:most], self._decoder))
            del self.backlog[:most]
        return len(self.backlog) < before


def exchange(
    shards: Mapping[Any, Shard],
    summaries: Mapping[Any, ModelSummary],
    changed: Sequence[ModelSummary],
) -> None:
    """Let each shard adopt what the group has learned. Both mappings are keyed by partition."""
    cache: dict[Hashable, Any] = {}
    for part, shard in shards.items():
        others = [summary for other, summary in summaries.items() if other != part]
        round = Round(changed, list(summaries.values()), others, cache)
        counts, learner = shard.checkpoint.counts, cast(Predictor, shard.model)
        before = set(learner.requests_to_forget()) if counts.answered else None
        shard.must_be_saved |= shard.model.merger().adopt(round, counts)
        if before is not None:  # A request that had another key went to another partition.
            shard.checkpoint.join.forget(set(learner.requests_to_forget()) - before, counts)
