"""Batch solvers: scikit-learn estimators that end in a `Metric`.

The names exported here are the public interface.
"""

from streamdml.batch.dca import DCA
from streamdml.batch.itml import ITML
from streamdml.batch.kissme import KISSME
from streamdml.batch.lda import LDA
from streamdml.batch.lfda import LFDA
from streamdml.batch.lmnn import LMNN
from streamdml.batch.logistic import LogisticMetric
from streamdml.batch.mcml import MCML
from streamdml.batch.mmc import MMC
from streamdml.batch.nca import NCA
from streamdml.batch.penalized import PenalizedLDA
from streamdml.batch.rca import RCA
from streamdml.batch.relative import RelativeMetric

__all__ = [
    "DCA",
    "ITML",
    "KISSME",
    "LDA",
    "LFDA",
    "LMNN",
    "MCML",
    "MMC",
    "NCA",
    "RCA",
    "LogisticMetric",
    "PenalizedLDA",
    "RelativeMetric",
]
