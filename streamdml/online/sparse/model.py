"""`SparseMetric` as the engine and the checkpoints know it."""

from collections.abc import Sequence
from typing import Any, NoReturn

from streamdml.base.features import Features
from streamdml.base.model.events import Forget, Labeled, Pair, Triplet
from streamdml.base.model.summary import ModelSummary
from streamdml.base.sparse_rows import as_mapping
from streamdml.errors import InputError
from streamdml.online.base_model import LearnerModel
from streamdml.online.sparse.core import SparseCore


class SparseModel(LearnerModel[SparseCore]):
    """The model of `SparseMetric`. Its baseline is the exact cosine."""

    takes = frozenset({Labeled, Pair, Triplet, Forget})
    takes_sparse_rows = True

    @property
    def features(self) -> Features:
        return Features(self.core.vocabulary.places)

    def predictions(self, x: Any) -> tuple[Any, ...]:
        row = self.core.vocabulary.read(as_mapping(x))
        return self.core.predict(row), self.core.predict_baseline(row)

    def check_group(self) -> NoReturn:
        raise InputError(
            "a SparseMetric (--learner sparse) cannot learn in a group: run one consumer with "
            "--state"
        )

    def adopt_features(self, features: Features) -> None:
        self.check_group()

    def summarize(self) -> ModelSummary:
        self.check_group()

    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        self.check_group()
