"""Saving partitions: their state, offsets, answers and dead letters in one transaction."""

import dataclasses
import itertools
import time
from collections.abc import Mapping
from typing import Any

from streamdml.base.model.summary import ModelSummary
from streamdml.kafka.group.partitions import AssignedPartition
from streamdml.kafka.group.records import Entry
from streamdml.kafka.group.state_topic import Segment, StateTopic
from streamdml.kafka.group.transaction import Transactions
from streamdml.stream.label_join import LabelJoin

_TRANSACTION_BYTES = 32 << 20


def commit(
    partitions: Mapping[Any, AssignedPartition],
    state: StateTopic,
    transactions: Transactions,
    generation: Any,
) -> bool:
    """Save the partitions that have changed, and tell whether there were any."""
    waiting = [pair for pair in partitions.items() if pair[1].is_unsaved]
    for _, each in waiting:
        if len(each.dead_letters):
            each.dead_letters.prepare()
    batch: dict[Any, tuple[AssignedPartition, bytes, dict[str, Segment]]] = {}
    waiting.sort(key=lambda pair: pair[0].partition)
    # The partitions of one number may share a learner, and so are never split.
    for _, together in itertools.groupby(waiting, lambda pair: pair[0].partition):
        for part, each in together:
            checkpoint = each.shard.checkpoint
            checkpoint.revision = each.serial + 1  # This ties it to its entry.
            checkpoint.erasures.requests.clear()  # The learners tell one another of them.
            segments = _changed_segments(checkpoint.join)
            batch[part] = each, checkpoint.to_bytes(), segments
        is_large = sum(len(data) for _, data, _ in batch.values()) > _TRANSACTION_BYTES
        if is_large or waiting[-1][0] in batch:
            _commit_together(batch, state, transactions, generation)
            batch = {}
    return bool(waiting)


def _changed_segments(join: LabelJoin) -> dict[str, Segment]:
    """Return the new segments' bytes, and the size of each that is no longer needed."""
    before, new = join.segments, dict[str, Segment]()
    join.seal(new.__setitem__)
    return new | {name: size for name, size in before.items() if name not in join.segments}


def _commit_together(
    batch: Mapping[Any, tuple[AssignedPartition, bytes, dict[str, Segment]]],
    state: StateTopic,
    transactions: Transactions,
    generation: Any,
) -> None:
    """Save some partitions in one transaction.

    Step 2 fails if they have moved. If they move later, their next owner finds the records of
    step 1, and waits until those are committed or aborted.
    """
    summaries = {part: each.shard.model.merger().summarize() for part, (each, *_) in batch.items()}
    entries = {}
    with transactions.one():
        for part, (each, data, segments) in batch.items():  # 1. The state
            state.write_segments(transactions.deliver, part, segments)
            entries[part] = write_partition(state, transactions, part, each, data, summaries[part])
        marks = {part: state.mark(entry) for part, entry in entries.items()}
        transactions.fence(marks, generation)  # 2. The offsets
        for each, *_ in batch.values():  # 3. The answers and the dead letters
            each.answers.deliver(each.shard.checkpoint, transactions.deliver)
            each.dead_letters.deliver(each.shard.checkpoint, transactions.deliver)
    state.entries.update(entries)
    for each, *_ in batch.values():
        each.serial, each.saved = each.serial + 1, (each.topic_id, each.offset)
        each.shard.checkpoint.erasures.pending.clear()
        each.shard.start_round()


def write_partition(
    state: StateTopic,
    transactions: Transactions,
    part: Any,
    each: AssignedPartition,
    data: bytes,
    summary: ModelSummary,
) -> Entry:
    """Write a partition's checkpoint, which is `data`, and its next entry."""
    checkpoint = each.shard.checkpoint
    entry = Entry(
        serial=each.serial + 1,
        time=time.time(),
        topic_id=each.topic_id,
        offset=each.offset,
        counts=dataclasses.replace(checkpoint.counts),
        report=checkpoint.model.report().to_json(),
        checkpoint=state.write_checkpoint(transactions.deliver, part, data),
        model_summary=summary,
        epoch=each.epoch,
        rollback=checkpoint.rollback.token,
    )
    state.write_entry(transactions.deliver, part, entry)
    return entry
