"""A process that runs those of the named warm-ups that no other process is running."""

import sys

from streamdml.compiled.waiting import in_parallel
from streamdml.stream.warm_up.ahead import run_if_free
from streamdml.stream.warm_up.runs import WARM_UPS

with in_parallel([]):  # This process starts no others.
    for name in sys.argv[1:]:
        if name in WARM_UPS:  # A user's subclass has another name.
            run_if_free(name)
