"""Events that are made durable in the state folder, and learned before they are acknowledged."""

import contextlib
import time
from collections.abc import Callable, Iterator

from streamdml.errors import StreamError
from streamdml.kafka.errors import Outage, Unavailable
from streamdml.kafka.status import Status
from streamdml.service.ingest import Ingester, Results
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.decoder import Decoder
from streamdml.stream.folder import StateFolder
from streamdml.stream.log import Logged
from streamdml.stream.loop import CannotSave, CheckpointLoop, Feed
from streamdml.stream.polled import Polled

_LONGEST_LOG = 256 << 20  # bytes since the last checkpoint, which a restart has to learn again
_RETRY_SECONDS = 5


class LocalIngester(Ingester, Feed):
    """A log and checkpoints in one folder. Learning is deterministic, so a replay is exact."""

    def __init__(
        self, folder: StateFolder, checkpoint: Checkpoint, decoder: Decoder, checkpoint_every: float
    ) -> None:
        super().__init__()
        self._folder, self._checkpoint, self._decoder = folder, checkpoint, decoder
        self._retry_seconds = max(checkpoint_every, _RETRY_SECONDS)
        self._results: Results = {}
        self._engine = checkpoint.engine(self._note_refusal)
        self._engine.on_answer = self._note_answer
        self._engine.majority.is_closed = True  # It could take back what was acknowledged.
        self._writing, self._saving = Outage(), Outage()
        self.status = Status.of(checkpoint)
        self.status.problem, self._goes_on = None, True
        self._loop = CheckpointLoop(folder, checkpoint, checkpoint_every, self)
        with self._trying():
            self._loop.write()

    def read(self, until: float) -> bool:
        self.status.problem = self._writing.problem or self._saving.problem
        self.status.last_step = time.monotonic()
        self._goes_on = self._answer_next()
        return self._goes_on

    def must_save(self) -> bool:
        return self._folder.log.size > _LONGEST_LOG and self._saving.problem is None

    def note_saved(self) -> None:
        self._saving.end()
        self.status.note_checkpoint(self._checkpoint)

    def _threads(self) -> list[Callable[[], object]]:
        return [self._run]

    def _run(self) -> None:
        while self._goes_on:
            with self._trying():
                self._loop.step()
        if self._checkpoint.erasures.pending:
            raise StreamError(f"{self._saving.problem}; the next start erases what was forgotten")

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        """Put off a checkpoint that fails. Without one the log only grows, and nothing is lost."""
        try:
            yield
        except CannotSave as error:
            self._saving.report(f"cannot write a checkpoint: {error.strerror}")
            self._loop.due_at = time.monotonic() + self._retry_seconds

    def _take(self, records: list[bytes]) -> Results:
        try:
            if not self.status.saved_at:  # The options and the map go to the disk before any event.
                self._loop.write()
            logged = self._folder.log.append(records)
        except OSError as error:
            self._writing.report(problem := f"cannot store events: {error.strerror}")
            raise Unavailable(problem) from error
        self._writing.end()
        self._results = {}
        self._engine.run(Polled(logged, self._decoder))
        self._checkpoint.logged += len(records)
        self.status.note_saved(self._checkpoint.counts, self._checkpoint.model.report())
        return self._results

    def _note_refusal(self, record: Logged, reason: str) -> None:
        # A click or a label that waited may be refused long after its own request was answered.
        if (place := record.offset - self._checkpoint.logged) >= 0 and not record.topic:
            self._results.setdefault(place, reason)

    def _note_answer(self, record: Logged, id: object, answer: bytes) -> None:
        self._results[record.offset - self._checkpoint.logged] = answer
