"""Batch methods, as scikit-learn transformers. The linear ones learn a `Metric`.

The names exported here are public, and the modules that they come from are not.
"""

from streamdml.base import moved as _moved
from streamdml.batch.dca import DCA
from streamdml.batch.itml import ITML
from streamdml.batch.kernel import Kernelized, KernelPCA
from streamdml.batch.kissme import KISSME
from streamdml.batch.lda import LDA
from streamdml.batch.lfda import LFDA
from streamdml.batch.lmnn import LMNN
from streamdml.batch.logistic import LogisticMetric
from streamdml.batch.lpp import LPP
from streamdml.batch.manifold import LLE, Isomap, LaplacianEigenmaps
from streamdml.batch.mcml import MCML
from streamdml.batch.mds import MDS
from streamdml.batch.mlkr import MLKR
from streamdml.batch.mmc import MMC
from streamdml.batch.nca import NCA
from streamdml.batch.pca import PCA
from streamdml.batch.penalized import PenalizedLDA
from streamdml.batch.rca import RCA
from streamdml.batch.relative import RelativeMetric

# make_pipeline names a step after its class, and a Pipeline cannot have a step called "self".
from streamdml.batch.semisupervised import SemiSupervisedLFDA as SELF
from streamdml.batch.subdann import SubDANN

__all__ = [
    "DCA",
    "ITML",
    "KISSME",
    "LDA",
    "LFDA",
    "LLE",
    "LMNN",
    "LPP",
    "MCML",
    "MDS",
    "MLKR",
    "MMC",
    "NCA",
    "PCA",
    "RCA",
    "SELF",
    "Isomap",
    "KernelPCA",
    "Kernelized",
    "LaplacianEigenmaps",
    "LogisticMetric",
    "PenalizedLDA",
    "RelativeMetric",
    "SubDANN",
]

_moved.pickle_as_exported(globals())
