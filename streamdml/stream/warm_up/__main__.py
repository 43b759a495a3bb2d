"""A process that runs those of the named warm-ups that no other process is running."""

import gc
import sys

from streamdml.compiled.waiting import in_parallel
from streamdml.stream.warm_up.ahead import run_if_free
from streamdml.stream.warm_up.runs import WARM_UPS

gc.set_threshold(200_000)  # numba makes millions of objects, and each collection walks them.
with in_parallel([]):  # This process starts no others.
    for name in sys.argv[1:]:
        if name in WARM_UPS:  # A user's subclass has another name.
            run_if_free(name)
