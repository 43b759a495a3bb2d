"""`AutoMetric` as the engine, the checkpoints and the groups know it."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

from streamdml.online.auto.core import AutoCore
from streamdml.online.auto.report import AutoReport
from streamdml.online.auto.timeline import Timeline
from streamdml.online.model import OnlineModel
from streamdml.online.peers import PeerRows


class AutoModel(OnlineModel):
    """The model of `AutoMetric`, which reports on its candidates and may wait for its solver."""

    @property
    def core(self) -> AutoCore:
        return cast(AutoCore, super().core)

    def room(self) -> int | None:
        selection = self.core.selection
        return None if selection.solves is None else selection.solves.room(selection.events)

    def close(self) -> None:
        if self.core.selection.solves is not None:
            self.core.selection.solves.release()

    def report(self) -> AutoReport:
        selection = self.core.selection
        counts = selection.counts.items()
        return AutoReport(
            leader=str(selection.served),
            lead=selection.lead(),
            scores=selection.scores(),
            **{name: count for name, count in counts if selection.solves or "solves" not in name},
        )

    def start_plot(self, path: Path) -> Callable[[], None]:
        return Timeline(self.core.selection, path).plot

    def note_peer_rows(self, rows: PeerRows) -> None:
        """Add the peer rows to the solver's sample, each once."""
        if (solves := self.core.selection.solves) is not None:
            known = {row.tobytes() for row in solves.sample.oldest_first().rows}
            for row, label, id in zip(rows.rows, rows.labels, rows.digests, strict=True):
                if row.tobytes() not in known:
                    solves.sample.add("labels", row[None], self.core.window.code(label), id=id)
