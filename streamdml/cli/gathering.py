"""Reading a whole file, for the commands that run a batch solver."""

from collections.abc import Collection, Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from streamdml.cli import console
from streamdml.tables.reading import Reading

if TYPE_CHECKING:
    from streamdml.base.metric import Metric
    from streamdml.stream.gathering import Gathering


def gather(
    file: Path,
    reading: Reading,
    user: str,
    takes: Collection[str],
    *,
    needs_labels: bool = True,
    unlabeled: Hashable = None,
    init: "Metric | None" = None,
) -> "Gathering":
    from streamdml.base.metric import features_of
    from streamdml.batch.base import evidence_kinds, is_supervised
    from streamdml.batch.catalog import LINEAR
    from streamdml.stream.files import event_source
    from streamdml.stream.gathering import Gathering
    from streamdml.stream.rows import Labels
    from streamdml.tables.source import open_input

    known = None if init is None else features_of(init)
    gathering = Gathering(user, takes, unlabeled, () if known is None else known.positions)
    with open_input(file, reading.encoding) as text:
        labels: Labels = "needed" if "unlabeled points" not in takes else "partial"
        labels = "numbers" if "targets" in takes else labels if needs_labels else "optional"
        source = event_source(text, reading, labels, known)
        with console.progress(text, lambda: str(gathering.counts)):
            gathering.read(source, console.Refusals())
    if not gathering.kinds <= set(takes):
        able = [
            name
            for name, solver in LINEAR.items()
            if is_supervised(solver) and gathering.kinds <= set(evidence_kinds(solver))
        ]
        console.note(
            f"note: fit takes all of these kinds with --solver {' or '.join(able)}"
            if able
            else "note: no solver takes all of these kinds of event"
        )
    console.require_mostly_used(text, gathering.counts.events, gathering.counts.rejected)
    return gathering
