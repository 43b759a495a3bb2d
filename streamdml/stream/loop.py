"""The checkpoint loop of `learn`, `consume` and `serve`, which owns the order of durable steps."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.folder import StateFolder


class Feed(Protocol):
    """Where a loop's records come from: a file, topics, or a service's requests."""

    def read(self, until: float) -> bool:
        """Apply some records, and tell whether more may come. A checkpoint is due at `until`."""

    def must_save(self) -> bool:
        """Tell whether a checkpoint cannot wait until it is due."""
        return False

    def note_saved(self) -> None:
        """Hear that a checkpoint is on the disk."""
        return

    def commit(self) -> None:
        """Tell the source how far it is saved."""
        return


class Sink:
    """Something that leaves a run along with its checkpoints. By default it has nothing to do."""

    def is_full(self) -> bool:
        """Tell whether so much waits that a checkpoint must come now."""
        return False

    def review(self) -> bool:
        """Look for changes from outside, and tell whether they call for a save."""
        return False

    def deliver(self, checkpoint: Checkpoint) -> None:
        """Make safe what a restart from this checkpoint would not give again."""

    def publish(self) -> None:
        """Give out what nobody may see before it is saved."""


class CannotSave(OSError):
    """A fault of the disk during a checkpoint. The one before stands, and a retry is safe."""

    def __str__(self) -> str:
        return f"cannot write {self.filename or 'a checkpoint'}: {self.strerror}"


class CheckpointLoop:
    """A loop that reads from a feed, and makes a checkpoint every so many seconds and at its end.

    A checkpoint that fails stays due, so nothing more is read unless `due_at` is moved.
    """

    def __init__(
        self,
        folder: StateFolder,
        checkpoint: Checkpoint,
        every: float,
        feed: Feed,
        sinks: Sequence[Sink] = (),
    ) -> None:
        self._folder, self._checkpoint, self._every = folder, checkpoint, every
        self._feed, self._sinks = feed, sinks
        self._saved: object = checkpoint.progress()
        self.due_at = time.monotonic() + every

    @property
    def is_unsaved(self) -> bool:
        return self._saved != self._checkpoint.progress()

    def mark_unsaved(self) -> None:
        """Have the next checkpoint saved, even if no record is read before it."""
        self._saved = None

    def step(self) -> bool:
        """Make any checkpoint that is due, read for a while, and tell whether to go on."""
        is_full = self._feed.must_save() or any(sink.is_full() for sink in self._sinks)
        if is_full or time.monotonic() >= self.due_at:
            self.make_checkpoint()
        if not (goes_on := self._feed.read(self.due_at)):
            self.make_checkpoint()
        return goes_on

    def make_checkpoint(self) -> None:
        """Deliver, save, publish and commit, in that order.

        A crash at any point repeats the work since the last step 2, and loses nothing.
        """
        with _on_disk():
            for sink in self._sinks:
                if sink.review():
                    self.mark_unsaved()
            self.save()  # 1 and 2
            for sink in self._sinks:
                sink.publish()  # 3. Only what is known to be saved is published.
        self._feed.commit()  # 4
        self.due_at = time.monotonic() + self._every

    def save(self) -> None:
        """Take steps 1 and 2 alone, if anything is unsaved."""
        if self.is_unsaved:
            with _on_disk():
                for sink in self._sinks:
                    sink.deliver(self._checkpoint)  # 1. No checkpoint passes what could be lost.
            self.write()

    def write(self) -> None:
        """Take step 2 alone: the model, the counts and the positions, in one write."""
        self.mark_unsaved()
        with _on_disk():
            self._folder.save(self._checkpoint)
        self._saved = self._checkpoint.progress()
        self._feed.note_saved()


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotSave(error.errno, error.strerror, error.filename) from error
