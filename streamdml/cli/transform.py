"""`streamdml transform`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamdml.cli import console, flags
from streamdml.cli.reading import with_layout_flags
from streamdml.tables.reading import Reading


@with_layout_flags
def transform(
    metric: flags.MetricFile,
    file: flags.InputFile,
    reading: Reading,
    keep: flags.Keep = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Instead of standard output.")] = None,
) -> None:
    """Map a file's points, so that Euclidean distance between them is the metric's. Writes CSV."""
    from streamdml.base.metric import Metric
    from streamdml.base.storage.disk import require_writable
    from streamdml.stream.mapping import map_file
    from streamdml.tables.source import open_input

    if out is not None:
        require_writable(out, file, metric)
    loaded = Metric.load(metric)
    with open_input(file, reading.encoding) as text, console.text_output(out) as table:
        mapped = map_file(loaded, text, reading, table, keep or (), console.Refusals())
        table.flush()
        console.require_mostly_used(text, mapped.events, mapped.rejected)
    if mapped.rejected:
        console.note(f"{mapped.events:,} rows mapped; {mapped.rejected:,} rejected and left empty")
