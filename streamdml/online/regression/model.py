"""`MetricRegressor` as the engine, the checkpoints and the groups know it."""

from typing import cast

from streamdml.base.model.events import Forget, Labeled
from streamdml.base.model.protocol import Traits
from streamdml.online.auto.report import SolvesReport
from streamdml.online.base_model import FORMAT
from streamdml.online.model import OnlineModel
from streamdml.online.regression.core import RegressorCore


class RegressorModel(OnlineModel):
    """The model of `MetricRegressor`, which may wait for its solver."""

    traits = Traits(FORMAT, {Labeled, Forget}, takes_numbers=True)

    @property
    def core(self) -> RegressorCore:
        return cast(RegressorCore, super().core)

    def room(self) -> int | None:
        return None if self.core.solves is None else self.core.solves.room(self.core.events)

    def close(self) -> None:
        if self.core.solves is not None:
            self.core.solves.release()

    def report(self) -> SolvesReport:
        return SolvesReport(**self.core.counts)
