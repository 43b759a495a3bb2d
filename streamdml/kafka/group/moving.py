"""Moving a folder's state into a new state topic."""

import dataclasses
import logging

from streamdml.errors import InputError
from streamdml.kafka.group.commits import write_partition
from streamdml.kafka.group.partitions import AssignedPartition
from streamdml.kafka.group.publishing import first_partition
from streamdml.kafka.group.records import GroupConfig, PublishMarker
from streamdml.kafka.group.state_topic import StateTopic
from streamdml.kafka.group.transaction import Transactions
from streamdml.kafka.plan import Plan
from streamdml.stream.checkpoint import Checkpoint, Rollback
from streamdml.stream.records import ignore
from streamdml.stream.shard import Shard

_log = logging.getLogger("streamdml")


def move_in(
    saved: Checkpoint,
    plan: Plan,
    config: GroupConfig,
    state: StateTopic,
    transactions: Transactions,
) -> None:
    """Make a checkpoint the first partition's, and its positions everyone's, in one transaction.

    The other partitions' learners adopt its metric after the first round.
    """
    state.settle(plan.group)
    if state.config is None:
        part, config = first_partition(plan), config.starting_at(saved.topics)
        saved.join.unseal()  # Its segments are the folder's.
        own = dataclasses.replace(saved, topics={}, files=[], revision=1, rollback=Rollback())
        each = AssignedPartition(
            Shard(own, ignore), plan.new_dead_letters(), plan.new_answers()
        ).starting(config, part)
        with transactions.one():
            features = own.model.known_features
            state.write_claims(transactions.deliver, config._replace(came_from=own.owner), features)
            write_partition(
                state, transactions, part, each, own.to_bytes(), own.model.merger().summarize()
            )
            state.write_marker(transactions.deliver, PublishMarker(revision=saved.revision))
        state.catch_up(settled=True)
        _log.info("moved %s into topic %s", saved.counts, state.name)
    if state.config is None or state.config.came_from != saved.owner:
        raise InputError(f"{state} did not come from that folder: move it to a new state topic")
