"""What the models of all online learners share: applying events, and their state."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Generic, Self

from streamdml.base.metric import Metric
from streamdml.base.model.events import (
    Chunklet,
    Event,
    Forget,
    Labeled,
    Pair,
    Tombstone,
    Triplet,
    Unlabeled,
    kind_of,
)
from streamdml.base.model.outputs import Baselines, Output, Scored
from streamdml.base.model.protocol import Model, Traits, name_of
from streamdml.base.storage import Format, State, compacted, expanded, id_digest
from streamdml.base.validation import evidence
from streamdml.errors import InputError
from streamdml.online.base_core import AnyCore
from streamdml.online.forgetting import Stamp
from streamdml.online.journal import Journal
from streamdml.online.migrations import with_witnesses

FORMAT = Format(kind="learner", version=3, title="saved learner", migrations={2: with_witnesses})


class LearnerModel(Model, Generic[AnyCore]):
    """The model of an online learner. It predicts each labelled event before it learns from it."""

    traits = Traits(FORMAT, {Labeled, Pair, Triplet, Chunklet, Forget})

    def __init__(self, learner: Any) -> None:
        self._learner = learner
        self._journal: Journal[AnyCore] = learner._journal
        self._is_in_group = False

    @property
    def learner(self) -> Any:
        return self._learner

    @property
    def core(self) -> AnyCore:
        return self._journal.core

    @property
    def metric(self) -> Metric:
        with self._journal.lock:
            return self.core.metric

    # Events

    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        learner, w = self._learner, event.weight
        match event:
            case Labeled():
                with self._journal.lock:
                    predictions = self.predictions(event.x)
                    learner.learn_one(event.x, event.y, w, event.id)
                requests = self.core.forget_requests
                if requests.stamps and requests.covers(event.id, position):
                    self._forget({id_digest(event.id)}, {})
                return [Scored(event.y, predictions[0], Baselines(1, *predictions[1:]))]
            case Forget(id=None) if event.user is not None:
                raise InputError("forgetting a user is for --learner hybrid: give a row's id")
            case Forget():
                id, stamp = evidence.checked_key(event.id, "id to forget"), Stamp.of(position)
                digest = id_digest(id)
                # Each partition numbers its own rows, so in a group a request names a given id.
                meant = {digest} if self._is_in_group else self.core.window.digests_meant([id])
                self._forget(meant, {} if stamp is None else {digest: stamp})
            case Pair() | Triplet() | Chunklet() if type(event) not in self.traits.takes:
                self.core.refuse(f"{kind_of(event)}s")
            case Pair():
                learner.learn_pair(event.a, event.b, event.similar, distance=event.distance, w=w)
            case Triplet():
                learner.learn_triplet(event.anchor, event.near, event.far, w)
            case Chunklet():
                others = event.differs_from or ()
                learner.learn_chunklet(event.points, w, group=event.group, differs_from=others)
            case Unlabeled():
                raise InputError(f"{name_of(self)} cannot learn from unlabeled points")
            case Tombstone():
                raise InputError("a tombstone holds no event")
            case _:
                raise InputError(f"{kind_of(event)} events are for --learner feedback or hybrid")
        return ()

    @abc.abstractmethod
    def predictions(self, x: Any) -> tuple[Any, ...]:
        """Return the learner's label for a point, and those that `Counts` compares it with."""

    def _forget(self, digests: Collection[int], requests: Mapping[int, Stamp]) -> None:
        with self._journal.unlogged() as core:
            core.forget(digests)
            core.forget_requests.add(requests)

    # State

    def settings(self) -> dict[str, Any]:
        return self.core.settings()

    def saved_state(self) -> State:
        return compacted(self.core.state())

    def restore_state(self, state: State) -> None:
        with self._journal.unlogged() as core:
            core.restore(expanded(state))

    def replace_with(self, other: Self) -> None:
        with self._journal.unlogged() as core:
            # Where the settings agree, the user's own objects stay, such as a solver.
            own, theirs = core.settings(), other.core.settings()
            kept = {
                name: value for name, value in core.options().items() if own[name] == theirs[name]
            }
            vars(other.core).update(kept, name=core.name)
            vars(self._learner).update(other.core.options())
            self._journal.intact = other.core

    def roll_back_to(self, metric: Metric) -> None:
        with self._journal.unlogged() as core:
            core.reset(metric)
