"""`streamdml compile`"""

import logging
import time

from streamdml.cli import console
from streamdml.errors import StreamError


def compile() -> None:
    """Compile every learner and solver now, on all cores, so that no later run has to wait."""
    from rich.console import Console
    from rich.progress import track

    from streamdml.compiled.jit import cache_folder
    from streamdml.stream.warm_up.ahead import compiling
    from streamdml.stream.warm_up.runs import WARM_UPS

    if (folder := cache_folder()) is None:
        raise StreamError(
            "there is nowhere to keep compiled code: set NUMBA_CACHE_DIR to a writable folder"
        )
    logging.getLogger("streamdml").setLevel(logging.ERROR)  # Its notice recommends this command.
    console.note("Compiling what is not cached yet, which can take a few minutes.")
    started, bar = time.monotonic(), Console(stderr=True)
    steps = compiling(list(WARM_UPS))
    for _ in track(steps, "Compiling", len(WARM_UPS), console=bar, disable=not bar.is_terminal):
        pass
    console.note(
        f"Everything is compiled, in {time.monotonic() - started:.0f} s, and kept in {folder}"
    )
