"""Events that are made durable in the state folder, and learned before they are acknowledged."""

import logging
import time
from collections.abc import Iterator

from streamdml.kafka.status import Status
from streamdml.kafka.trouble import Outage, Unavailable
from streamdml.service.intake import Intake, Refusals
from streamdml.service.log import EventLog
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.decoder import Decoder
from streamdml.stream.engine import Engine
from streamdml.stream.folder import StateFolder

_log = logging.getLogger("streamdml")

_LONGEST_LOG = 256 << 20  # bytes since the last checkpoint, which a restart has to learn again
_RETRY_SECONDS = 5


class _Numbered:
    """Records as a source, each with its number in the log."""

    def __init__(self, records: list[bytes], first: int, decoder: Decoder) -> None:
        self._records, self._first, self.decode = records, first, decoder.decode

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(self._records, self._first)


class LocalIntake(Intake):
    """A log and checkpoints in one folder. Learning is deterministic, so a replay is exact."""

    def __init__(
        self, folder: StateFolder, checkpoint: Checkpoint, decoder: Decoder, checkpoint_every: float
    ) -> None:
        super().__init__()
        self._folder, self._checkpoint, self._decoder = folder, checkpoint, decoder
        self._every, self._saved = checkpoint_every, checkpoint.logged
        self._events = EventLog(folder.path, checkpoint.logged)
        self._refusals: Refusals = {}
        self._engine = Engine(checkpoint.model, self._note_refusal, checkpoint.counts)
        self._engine.majority.is_closed = True  # It could take back what was acknowledged.
        self._writing, self._saving = Outage(), Outage()
        self.status = Status(checkpoint.model.report(), problem=None)
        for records in self._events.replay():
            self._learn(records)
        if replayed := checkpoint.logged - self._saved:
            _log.info("learned %s records again from the log", f"{replayed:,}")
        self._is_saved = False  # The options and the map must be on the disk before any event.
        self._save()
        self.status.note_saved(checkpoint.counts, checkpoint.model.report())

    def _take(self, records: list[bytes]) -> Refusals:
        try:
            if not self._is_saved:
                self._write_checkpoint()
            self._events.append(records)
        except OSError as error:
            self._writing.report(problem := f"cannot store events: {error.strerror}")
            raise Unavailable(problem) from error
        self._writing.end()
        refusals = self._learn(records)
        self.status.note_saved(self._checkpoint.counts, self._checkpoint.model.report())
        return refusals

    def _learn(self, records: list[bytes]) -> Refusals:
        first, self._refusals = self._checkpoint.logged, {}
        self._engine.run(_Numbered(records, first, self._decoder))
        self._checkpoint.logged += len(records)
        # A click that waited may be refused long after its own request was answered.
        return {number - first: why for number, why in self._refusals.items() if number >= first}

    def _note_refusal(self, number: int, reason: str) -> None:
        self._refusals.setdefault(number, reason)

    def _between_requests(self) -> None:
        is_long = self._events.size > _LONGEST_LOG and self._saving.problem is None
        if self._checkpoint.logged > self._saved and (is_long or time.monotonic() >= self._save_at):
            self._save()
        self.status.problem = self._writing.problem or self._saving.problem
        self.status.last_step = time.monotonic()

    def _finish(self) -> None:
        if self._checkpoint.logged > self._saved:
            self._save()
        self._events.close()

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
        before, self._saved, self._is_saved = self._saved, self._checkpoint.logged, True
        self._events.start_file(before)  # The older checkpoint stands in if this one is damaged.
        self._saving.end()
        self.status.saved_at = time.time()
