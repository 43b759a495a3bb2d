import pytest

from streamdml.batch.catalog import SUPERVISED, make_solver

VARIANTS = {name: (name, {}) for name in SUPERVISED} | {
    "diagonal MMC": ("MMC", {"diagonal": True}),
    "LFDA by k-NN": ("LFDA", {"affinity": "knn"}),
    "Gaussian LFDA": ("LFDA", {"affinity": "gaussian"}),
}


@pytest.fixture(params=VARIANTS)
def solver(request):
    """Each solver in turn, seeded."""
    return make_solver(*VARIANTS[request.param], seed=0)
