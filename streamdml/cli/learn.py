"""`streamdml learn`"""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from streamdml.cli import console, flags
from streamdml.cli.reading import with_table_flags
from streamdml.errors import InputError, printable
from streamdml.tables.reading import Reading


@with_table_flags
def learn(
    context: Context,
    file: flags.InputFile,
    reading: Reading,
    map: flags.Map = None,
    shuffle: flags.Shuffle = False,
    delay: Annotated[
        int, Option(min=0, metavar="N", help="Hold each label back for N more labelled rows.")
    ] = 0,
    learner: flags.Learner = "auto",
    solver: flags.PeriodicSolver = None,
    solve_every: flags.SolveEvery = None,
    kinds: flags.Kinds = None,
    settings: flags.Settings = None,
    init: flags.Init = None,
    seed: flags.Seed = 0,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for checkpoints, to resume from.")
    ] = None,
    checkpoint_every: flags.CheckpointEvery = 5,
    flush: Annotated[
        bool, Option("--flush", help="At the end, wait for nothing more, even with --state.")
    ] = False,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write the answers, as JSON lines.")
    ] = None,
    max_waiting: flags.MaxWaiting = None,
    label_window: flags.LabelWindow = None,
    out: flags.Out = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Where to save the whole learner or ranker.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the candidates' rolling accuracy.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Learn a metric from a file, one record at a time."""
    from streamdml.base.model import saving
    from streamdml.base.model.events import Impression, Labeled
    from streamdml.base.model.protocol import Plottable, name_of
    from streamdml.base.storage.disk import require_writable
    from streamdml.stream.answers import AnswerFile
    from streamdml.stream.checkpoint import Checkpoint, checked_seconds
    from streamdml.stream.decoder import Decoder
    from streamdml.stream.files import Shuffled, event_source, sparse_event_source
    from streamdml.stream.folder import StateFolder, resume
    from streamdml.stream.loop import CheckpointLoop
    from streamdml.stream.resumable import ResumableFile
    from streamdml.stream.rows import Labels
    from streamdml.stream.time_order import InOrderOfTime
    from streamdml.tables.source import open_input

    checked_seconds(checkpoint_every, "checkpoint_every")
    decoder = Decoder(map)
    asked = flags.asked_model(
        context,
        learner,
        settings,
        init,
        seed=seed,
        solver=solver,
        solve_every=solve_every,
        kinds=flags.parsed_kinds(kinds),
    )
    model = asked.model
    if out is not None and not (model.traits.is_its_metric or save or state):
        raise InputError(
            f"a {name_of(model)} is more than the distance that --out saves: give --save FILE "
            "for all of it"
        )
    if delay and state:
        raise InputError("--delay measures one whole run, and so does not take --state")
    with (
        open_input(file, reading.encoding) as text,
        StateFolder(state) if state else contextlib.nullcontext() as folder,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(model.close)
        for path in filter(None, (out, save, plot, predictions)):
            require_writable(path, file)
        run = (
            resume(folder, asked)
            if folder
            else Checkpoint(model.with_delay(delay) if delay else model)
        )
        run.require_map("files", map, folder)
        run.limit_waiting(max_waiting, label_window)
        draw = None
        if plot is not None:
            if not isinstance(model, Plottable):
                raise InputError("--plot shows the candidates of --learner auto")
            draw = model.start_plot(plot)
        engine, counts = run.engine(console.Refusals()), run.counts
        if model.traits.takes_sparse_rows and map is None:
            source = sparse_event_source(text, reading)
        else:
            advise = functools.partial(_suggest_sparse, text.name)
            labels: Labels = "numbers" if model.traits.takes_numbers else "needed"
            reading = replace(
                reading, kinds=model.settings().get("kinds") or {}, texts=model.text_columns
            )
            source = event_source(text, reading, labels, model.known_features, advise, decoder)
        if shuffle:
            source = Shuffled(source, seed)
        elif Impression in model.traits.takes and not source.columns:
            source = InOrderOfTime(source, always=False)
        earlier = counts.events, counts.rejected
        if source.columns and Labeled not in model.traits.takes:
            raise InputError(f"{text.name} is a table, and --learner {learner} reads events")
        if predictions and Labeled not in model.traits.takes:
            raise InputError("a ranker gives no predictions: see streamdml serve")
        predict = getattr(model, "predict_one", None)
        if predict and source.columns and not model.traits.takes_sparse_rows:
            predict(dict.fromkeys(source.features))  # It refuses wrong columns once, not each row.
        sinks = []
        if predictions is not None:
            sinks.append(stack.enter_context(AnswerFile(predictions, resumes=any(earlier))))
            engine.on_answer = sinks[0].add
            engine.on_score = sinks[0].add_score if source.columns else None
        with console.progress(text, lambda: str(counts)):
            if folder:
                rest = ResumableFile(source, file if text.size else None, run, engine)
                loop = CheckpointLoop(folder, run, checkpoint_every, rest, sinks)
                while loop.step():
                    pass
            else:
                engine.run(source)
        if flush or not folder:
            engine.end_file(flush)
        if flush and folder:
            loop.mark_unsaved()
            loop.make_checkpoint()
    # What a state learned from other files must not hide that this one was refused.
    now = counts.events - earlier[0], counts.rejected - earlier[1]
    used, refused = now if any(now) else earlier
    if out is not None and used and used >= refused:
        model.metric.save(out)
    if save is not None and used and used >= refused:
        saving.save(model, save)
    if not source.columns and (read_as := model.column_kinds()):  # A table's reader has said so.
        console.note(f"note: read as {printable(read_as)}; --kind overrules that")
    run.model = model
    totals = (summary := run.summary()).totals
    if totals.delay is not None:
        totals = replace(totals, delay=totals.delay + delay)
    elif delay:
        console.note(f"note: no row came {delay:,} rows after a label, so none is scored")
    if not model.traits.takes_numbers and source.order.is_sorted:
        console.note_if_sorted(text, source)
        totals = totals.without_accuracy()
    console.print_summary(replace(summary, totals=totals), as_json)
    if counts.skipped and not used + refused:
        raise InputError(f"--map gave null for every record of {text.name}: try streamdml preview")
    console.require_mostly_used(text, used, refused)
    if failure := counts.click_failure():
        raise InputError(f"in {text.name}, {failure}")
    if draw is not None:
        draw()


def _suggest_sparse(name: str) -> None:
    console.note(
        f"note: {name} is wide and mostly zeros: --learner sparse reads only the other values"
    )
