"""A process of its own for batch solves.

A thread would share the interpreter's lock with the learner, and could not be stopped. Both ends of
its pipes are ours, which is why pickle may be used on them.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future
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


class Worker:
    """A handle on the solver's process.

    That starts on first use, and ends with this object or with this process, even if this one is
    killed.
    """

    def __init__(self) -> None:
        self._running: list[subprocess.Popen[bytes]] = []
        self._end = weakref.finalize(self, _end, self._running)

    def submit(self, job: bytes, timeout: float) -> Future[Outcome]:
        """Start a job, which is the pickled arguments of `job.solve`. The last must be done."""
        future: Future[Outcome] = Future()
        arguments = self._running, self._end, job, timeout, future
        threading.Thread(
            target=_run_job, args=arguments, name="streamdml-solve", daemon=True
        ).start()
        return future

    def close(self) -> None:
        self._end()


def _run_job(
    running: list[Any], end: Any, job: bytes, timeout: float, future: Future[Outcome]
) -> None:
    outcome = Outcome(None, "its process was ended")
    for _ in range(2):  # A process that was killed from outside gets one more try.
        overran = threading.Event()
        try:
            if end.alive:
                outcome = _ask(running, end, job, timeout, overran)
            break
        except (OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
            _end(running)
            reason = str(error) if isinstance(error, OSError) else "it gave no answer"
            outcome = Outcome(None, f"its process failed: {reason}")
        if overran.is_set():
            outcome = Outcome(None, f"it ran for over solve_timeout={timeout:g} seconds")
            break
    future.set_result(outcome)


def _ask(running: list[Any], end: Any, job: bytes, timeout: float, overran: Any) -> Outcome:
    process = next(iter(running), None) or _started()
    running[:] = [process]
    if not end.alive:
        raise EOFError

    def stop() -> None:
        overran.set()
        process.kill()

    timer = threading.Timer(timeout, stop)
    timer.daemon = True
    timer.start()
    try:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        outcome: Outcome = pickle.load(process.stdout)
    finally:
        timer.cancel()
    return outcome


def _started() -> Any:
    path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ONE_THREAD | path,
        start_new_session=True,  # Ctrl-C is for the parent, which then ends this one.
    )


def _end(running: list[Any]) -> None:
    with contextlib.suppress(IndexError, OSError), running.pop() as process:
        process.kill()


def serve() -> None:
    """Solve each job from standard input, as the worker process, until the parent is gone."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A solver may print.
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The parent is gone, so stop even in the middle of a solve.

    threading.Thread(target=listen, daemon=True).start()
    from streamdml.online.auto.job import solve

    while True:
        job = jobs.get()
        try:
            outcome = solve(*pickle.loads(job))
        except Exception as error:
            outcome = Outcome(None, f"{type(error).__name__}: {error}")
        pickle.dump(outcome, answers)
        answers.flush()
