"""`SparseMetric` as the engine and the checkpoints know it."""

from typing import Any

from streamdml.base.features import Features
from streamdml.base.model.events import Forget, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Traits
from streamdml.base.sparse_rows import as_mapping
from streamdml.online.base_model import FORMAT, LearnerModel
from streamdml.online.sparse.core import SparseCore


class SparseModel(LearnerModel[SparseCore]):
    """The model of `SparseMetric`. Its baseline is the exact cosine."""

    traits = Traits(FORMAT, {Labeled, Pair, Triplet, Forget}, takes_sparse_rows=True)

    @property
    def known_features(self) -> Features:
        return Features(self.core.vocabulary.places)

    def predictions(self, x: Any) -> tuple[Any, ...]:
        row = self.core.vocabulary.read(as_mapping(x))
        return self.core.predict(row), self.core.predict_baseline(row)
