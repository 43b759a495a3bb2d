import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import LEARNERS

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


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
