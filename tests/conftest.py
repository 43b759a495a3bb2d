import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # Each has one core. This must precede NumPy's import.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from tests.helpers import LEARNERS

pytest_plugins = ["tests.kafka.fixtures"]

FILLER_NICENESS = 5

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run the tests that need a broker go to one process, and so share one.

    The slow ones mostly wait, so they go to two.
    """
    for item in items:
        if "broker" in getattr(item, "fixturenames", ()):
            is_second = item.get_closest_marker("slow") and item.path.parent.name != "kafka"
            item.add_marker(pytest.mark.xdist_group("kafka-2" if is_second else "kafka"))


def pytest_collection_finish():
    """What is imported by now stays for good, so the garbage collector need not walk it."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    """Groups are handed out first, and wait on servers. The other tests take what time is left."""
    is_filler = "PYTEST_XDIST_WORKER" in os.environ and not item.get_closest_marker("xdist_group")
    if is_filler and hasattr(os, "nice"):
        os.nice(max(0, FILLER_NICENESS - os.nice(0)))


@pytest.fixture(params=LEARNERS)
def learner(request):
    """Each online learner's class in turn."""
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("STREAMDML_DATA")
    if not folder:
        pytest.skip("set STREAMDML_DATA to the folder of benchmark data sets")
    return Path(folder)


@pytest.fixture
def eager_threads():
    """Threads take turns far more often than usual, so that a race soon shows."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)
