"""`streamdml predict`"""

from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from streamdml.cli import console, flags
from streamdml.cli.reading import with_layout_flags
from streamdml.errors import InputError
from streamdml.tables.reading import Reading


@with_layout_flags
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved learner, or a state folder.")],
    file: flags.InputFile,
    reading: Reading,
    keep: flags.Keep = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Instead of standard output.")] = None,
) -> None:
    """Predict each row of a file, and learn nothing. Writes CSV."""
    from streamdml.base.model.events import Labeled
    from streamdml.base.model.protocol import Predictor, name_of
    from streamdml.base.storage.disk import require_writable
    from streamdml.stream.catalog import saved_learner
    from streamdml.stream.folder import model_in
    from streamdml.stream.mapping import map_file, predicted
    from streamdml.tables.source import open_input

    if out is not None:
        require_writable(out, file, model)
    loaded = model_in(model) if model.is_dir() else saved_learner(model)
    if Labeled not in loaded.traits.takes:
        raise InputError(f"{model} holds a {name_of(loaded)}, which ranks: see streamdml serve")
    if (learner := cast(Predictor, loaded)).trivial_answer() is None:
        raise InputError(f"{model} has learned no labelled row, and so cannot predict")
    columns = predicted(learner, loaded.traits.takes_numbers)
    with open_input(file, reading.encoding) as text, console.text_output(out) as table:
        done = map_file(
            loaded.metric, text, reading, table, keep or (), console.Refusals(), columns
        )
        table.flush()
        console.require_mostly_used(text, done.events, done.rejected)
    if done.rejected:
        console.note(f"{done.events:,} rows predicted; {done.rejected:,} rejected and left empty")
