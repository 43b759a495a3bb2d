"""Events that are made durable in the state folder, and learned before they are acknowledged."""

import time

from streamdml.errors import StreamError
from streamdml.kafka.errors import Outage, Unavailable
from streamdml.kafka.status import Status
from streamdml.service.ingest import Ingester, Refusals
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.decoder import Decoder
from streamdml.stream.folder import StateFolder
from streamdml.stream.log import Logged
from streamdml.stream.polled import Polled

_LONGEST_LOG = 256 << 20  # bytes since the last checkpoint, which a restart has to learn again
_RETRY_SECONDS = 5


class LocalIngester(Ingester):
    """A log and checkpoints in one folder. Learning is deterministic, so a replay is exact."""

    def __init__(
        self, folder: StateFolder, checkpoint: Checkpoint, decoder: Decoder, checkpoint_every: float
    ) -> None:
        super().__init__()
        self._folder, self._checkpoint, self._decoder = folder, checkpoint, decoder
        self._every = checkpoint_every
        self._refusals: Refusals = {}
        self._engine = checkpoint.engine(self._note_refusal)
        self._engine.majority.is_closed = True  # It could take back what was acknowledged.
        self._writing, self._saving = Outage(), Outage()
        self.status = Status(checkpoint.model.report(), problem=None)
        self._is_saved = False  # The options and the map must be on the disk before any event.
        self._save()
        self.status.note_saved(checkpoint.counts, checkpoint.model.report())

    def _take(self, records: list[bytes]) -> Refusals:
        try:
            if not self._is_saved:
                self._write_checkpoint()
            logged = self._folder.log.append(records)
        except OSError as error:
            self._writing.report(problem := f"cannot store events: {error.strerror}")
            raise Unavailable(problem) from error
        self._writing.end()
        self._refusals = {}
        self._engine.run(Polled(logged, self._decoder))
        self._checkpoint.logged += len(records)
        self.status.note_saved(self._checkpoint.counts, self._checkpoint.model.report())
        return self._refusals

    def _note_refusal(self, record: Logged, reason: str) -> None:
        # A click that waited may be refused long after its own request was answered.
        if (place := record.offset - self._checkpoint.logged) >= 0 and not record.topic:
            self._refusals.setdefault(place, reason)

    def _between_requests(self) -> None:
        is_long = self._folder.log.size > _LONGEST_LOG and self._saving.problem is None
        if self._is_due and (is_long or time.monotonic() >= self._save_at):
            self._save()
        self.status.problem = self._writing.problem or self._saving.problem
        self.status.last_step = time.monotonic()

    def _finish(self) -> None:
        if self._is_due:
            self._save()
        if self._checkpoint.erasures.pending:
            raise StreamError(f"{self._saving.problem}; the next start erases what was forgotten")

    @property
    def _is_due(self) -> bool:
        checkpoint = self._checkpoint
        return checkpoint.logged > self._folder.logged or bool(checkpoint.erasures.pending)

    def _save(self) -> None:
        """Try a checkpoint. Without one the log only grows, and nothing is lost."""
        try:
            self._write_checkpoint()
        except OSError as error:
            self._saving.report(f"cannot write a checkpoint: {error.strerror}")
        wait = self._every if self._saving.problem is None else max(self._every, _RETRY_SECONDS)
        self._save_at = time.monotonic() + wait

    def _write_checkpoint(self) -> None:
        self._folder.save(self._checkpoint)
        self._is_saved = True
        self._saving.end()
        self.status.saved_at = time.time()
