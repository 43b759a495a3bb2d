"""A process of its own for batch solves, which loky starts without running the user's script again.

A thread would share the interpreter's lock with the learner, and could not be stopped. Both ends of
its pipe are ours, which is why pickle may be used on it.
"""

import contextlib
import multiprocessing
import os
import pickle
import queue
import signal
import threading
from concurrent.futures import Future
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

# With one thread a result does not depend on the machine's cores, and the learner keeps one.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Outcome(NamedTuple):
    """The result of a solve: a map, or None and the reason.

    Beside a map, `message` has the solver's warnings.
    """

    components: Any
    message: str
    is_skipped: bool = False


class SolverProcess:
    """A handle on the solver's process.

    That starts on first use, and ends with this object or with this process, even if this one is
    killed.
    """

    def __init__(self) -> None:
        self._running: list[Any] = []
        self._end = Finalize(self, _end, [self._running], exitpriority=0)

    def submit(self, job: bytes, timeout: float) -> Future[Outcome]:
        """Start a job, a pickled function that returns an `Outcome`. The last must be done."""
        future: Future[Outcome] = Future()
        running, is_open = self._running, self._end.still_active  # The thread must not hold `self`.

        def run() -> None:
            future.set_result(_outcome(running, is_open, job, timeout))

        threading.Thread(target=run, name="streamdml-solve", daemon=True).start()
        return future

    def close(self) -> None:
        self._end()


def _outcome(running: list[Any], is_open: Any, job: bytes, timeout: float) -> Outcome:
    reason = "its process was ended"
    for _ in range(2):  # A process that was killed from outside gets one more try.
        try:
            process = next(iter(running), None) or (is_open() and _start(running))
            if not is_open():
                break
            process.pipe.send_bytes(job)
            if process.pipe.poll(timeout):
                return Outcome(*process.pipe.recv())
            reason = f"it ran for over solve_timeout={timeout:g} seconds"
            break
        except Exception as error:  # Whatever it is, the learner waits for an outcome.
            reason = f"its process failed: {str(error) or 'it gave no answer'}"
            _end(running)
    _end(running)
    return Outcome(None, reason)


def _start(running: list[Any]) -> Any:
    from joblib.externals.loky.backend.process import LokyProcess

    ours, theirs = multiprocessing.Pipe()
    env = _ONE_THREAD | {"PYTHONSAFEPATH": "1"}
    process = LokyProcess(target=_serve, args=[theirs], env=env, daemon=False)
    # A pool's process is a daemon, which may start no other, lest that outlive it. Ours does not.
    parent = multiprocessing.current_process()
    was_daemon, parent.daemon = parent.daemon, False
    try:
        with theirs:
            process.start()
    finally:
        parent.daemon = was_daemon
    process.pipe = ours
    running.append(process)
    return process


def _end(running: list[Any]) -> None:
    with contextlib.suppress(IndexError, OSError):
        if (process := running.pop()).is_alive():
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        process.join()


def _serve(pipe: Any) -> None:
    """Solve each job from the pipe, in the solver's process, until the parent is gone."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # They are for the parent, which then ends this.
        signal.signal(stop, signal.SIG_IGN)
    os.dup2(2, 1)  # What a solver prints is no result.
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pipe.recv_bytes())
        finally:
            os._exit(0)  # The parent is gone, so stop even in the middle of a solve.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job = jobs.get()
        try:
            outcome = pickle.loads(job)()
        except Exception as error:
            outcome = Outcome(None, f"{type(error).__name__}: {error}")
        pipe.send(outcome)
