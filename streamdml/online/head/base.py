"""What a learner does differently for classes and for numbers, but for its step."""

import abc
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, ClassVar

from streamdml.base.storage.saved import Saved
from streamdml.compiled.layout import Floats, IndexArrays, Slots
from streamdml.online.index.base import Index

PLAIN_NEIGHBORS = 5  # wherever a learner with the learned vote needs a number of them


class Head(Saved, abc.ABC):
    """A vote of a point's neighbours: the plain one of `n_neighbors` rows, or the learned one.

    An index holds each target as a number, its code. A point comes as an index has located it,
    or as None if nothing is known of it. It then gets the trivial answer.

    The learned vote has two sets of weights. One learns from a vote that is taken as a label comes,
    and so fits labels that come at once. The `late` one learns from votes as they were given, long
    before their labels. A vote that is not `ordered` leaves out the voters that go by the order of
    the rows. They still have their part in learning, so that the others are not credited with it.
    """

    plain_types: ClassVar[frozenset[type]]  # of the targets that need no check
    checked: Callable[..., Any]
    voters: ClassVar[dict[int, str]]  # the place of each kind's first weight, with its name
    first_on_words: ClassVar[int]
    weights: Floats  # The first row has the voters'.
    late_weights: Floats
    _words: Index | None = None
    error = 0.0  # of the estimate for the row that it has just learned from

    def __init__(self, index: Index, n_neighbors: int | str) -> None:
        self._index = index
        self.is_plain = n_neighbors != "auto"
        self.n_neighbors = int(n_neighbors) if self.is_plain else PLAIN_NEIGHBORS
        self.learns_late = not self.is_plain  # whether it has any use for predictions as given
        self.codes: dict[Hashable, int] = {}  # of the targets that need no `encode`
        self.review_at = 0  # the number of the row before which `review` is next due

    def join(self, words: Index) -> None:
        """Add voters on an index of the same rows' words."""
        self._words = words

    @abc.abstractmethod
    def says(self) -> tuple[float, float]:
        """Return how much the vote goes by the nearest rows, and by those nearest in words."""

    # Predicting

    @abc.abstractmethod
    def predict(self, point: bytes | None, late: bool, ordered: bool) -> Any:
        """Return the target that it votes for, or None if there is no row."""

    @abc.abstractmethod
    def answer(self, point: bytes | None, late: bool, ordered: bool) -> dict[str, Any]:
        """Return the prediction, and how sure it is, as fields of an output."""

    @abc.abstractmethod
    def trivial_answer(self) -> Any:
        """Return the best answer that goes by the window's targets alone. It must have some."""

    @abc.abstractmethod
    def terms(self, point: bytes) -> Floats:
        """Return what the voters say of a point, to keep for `learn_late`."""

    @abc.abstractmethod
    def predict_rows(self, rows: Any, late: bool, ordered: bool) -> list[Any]:
        """Return what a user gets for each row of a table."""

    @abc.abstractmethod
    def plain_vote(self, arrays: IndexArrays, point: bytes, *, memory: bool) -> Any:
        """Return the plain vote under any map."""

    @abc.abstractmethod
    def baseline_vote(self, arrays: IndexArrays, point: bytes) -> tuple[Any, Any]:
        """Return the learned vote under the baseline's map, and the prediction to learn from.

        That has weights of its own, or it would be at a disadvantage.
        """

    @abc.abstractmethod
    def learn_baseline(self, prediction: Any, target: Any) -> None: ...

    @abc.abstractmethod
    def in_words(self, row: Any, late: bool, ordered: bool) -> str:
        """Describe a prediction."""

    # Learning

    @property
    def is_sorted(self) -> bool:
        """Whether the classes have come one after another."""
        return False

    @abc.abstractmethod
    def encode(self, target: Any, weight: float, row: Any) -> tuple[float, float]:
        """Return the code that a target has or would get, and the weight that its row keeps."""

    @abc.abstractmethod
    def learn(self, point: bytes | None, code: Any, rate: float, is_selected: bool) -> float:
        """Predict a point, and learn from how that fared. Return its nearest's share in `code`.

        With None, it learns from the last such vote again. A row that `is_selected` may have its
        label only because it was predicted wrongly.
        """

    @abc.abstractmethod
    def learn_late(self, terms: Floats, code: Any, rate: float) -> float:
        """After `learn`, do the same for the late weights, with the terms as they were given."""

    @abc.abstractmethod
    def test(
        self, views: Sequence[tuple[IndexArrays, Floats]], point: bytes, code: float, delay: int
    ) -> list[tuple[float, float]]:
        """Score the plain vote under each map, given with its distance statistics.

        The latest `delay` rows are left out. A score is a hit, and a finer measure of the same.
        Both are from 0 to 1.
        """

    # Targets

    @property
    def trusts_targets(self) -> bool:
        """Whether a target that kept its weight is known to be no outlier."""
        return True

    @abc.abstractmethod
    def decoded(self, codes: Floats) -> list[Any]: ...

    @abc.abstractmethod
    def as_classes(self, codes: Floats) -> Floats:
        """Return a class for each of some rows, such that rows of one class should be near."""

    @abc.abstractmethod
    def are_new(self, own: Sequence[Any], others: Sequence[Any]) -> list[bool]:
        """Mark the `others` that are unlike all of its `own` targets."""

    def set_features(self, sources: Slots) -> None:
        """Follow a change of features, each of which was at its place in `sources`."""

    # Classes. Numbers have none.

    def require_room(self, targets: Sequence[Any]) -> None:
        """Refuse targets that would be too many classes."""

    def add(self, target: Any, id: Hashable | None) -> None:
        """Give a target the code that `encode` promised."""

    def review(self, target: Any) -> Slots | None:
        """Before a row, drop the classes that have not recurred.

        Return each old code's new one, which is -1 for those. Return None if there is no change.
        """
        return None

    def forget(self, digests: Collection[int], before: Floats) -> Slots | None:
        """Drop the classes whose last rows were forgotten, given the targets held `before`."""
        return None
