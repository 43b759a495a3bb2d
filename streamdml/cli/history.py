"""`streamdml history`, `pin`, `unpin` and `rollback`"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from streamdml.cli import console, flags
from streamdml.errors import FormatError, InputError

if TYPE_CHECKING:
    from streamdml.kafka.history import History
    from streamdml.stream.history import Entry

State = Annotated[Path | None, Argument(metavar="STATE", help="A consumer's state folder.")]
Revision = Annotated[int | None, Argument(metavar="REVISION", help="One that `history` lists.")]
StateTopic = Annotated[str | None, Option(metavar="T", help="A group's, in place of STATE.")]

_WHEN = "The consumer acts at its next checkpoint, or its next start."


@dataclass
class _Listed:
    """What the table shows of the summary that was kept with a revision."""

    learner: str
    events: int
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    rmse: float | None = None
    baseline_rmse: float | None = None
    leader: str | None = None
    scores: dict[str, float] = field(default_factory=dict)


def history(
    state: State = None,
    brokers: flags.SomeBrokers = None,
    state_topic: StateTopic = None,
    kafka_config: flags.KafkaConfig = None,
    revision: Annotated[
        int | None, Option(metavar="N", help="The revision that --out saves.")
    ] = None,
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """List the revisions that a consumer has published, with their scores."""
    kept = _opened(state, brokers, state_topic, kafka_config)
    if (revision is None) != (out is None):
        raise InputError("--revision and --out go together")
    if revision is not None and out is not None:
        kept.metric(revision).save(out)
    entries, pinned = kept.entries(), kept.pinned
    if as_json:
        console.print_json({"pinned": pinned, "revisions": list(map(_as_json, entries))})
    elif not entries:
        print(f"No revision was published from {state or state_topic}")
    elif out is None:
        header = ["revision", "time (UTC)", "events", "serving", "score", "standardized"]
        console.print_table(header, [_as_row(entry, pinned) for entry in entries])


def pin(
    state: State = None,
    revision: Revision = None,
    brokers: flags.SomeBrokers = None,
    state_topic: StateTopic = None,
    kafka_config: flags.KafkaConfig = None,
) -> None:
    """Publish an earlier revision's metric, and no other until `unpin`. Learning carries on."""
    state, revision = _arguments(state, revision, state_topic)
    _opened(state, brokers, state_topic, kafka_config).pin(revision)
    print(f"Revision {revision} is pinned. {_WHEN}")


def unpin(
    state: State = None,
    brokers: flags.SomeBrokers = None,
    state_topic: StateTopic = None,
    kafka_config: flags.KafkaConfig = None,
) -> None:
    """Publish the learner's own metric again."""
    kept = _opened(state, brokers, state_topic, kafka_config)
    try:
        was_pinned = kept.pinned is not None
    except FormatError:  # A damaged pin is one too.
        was_pinned = True
    kept.unpin()
    print(f"The pin has ended. {_WHEN}" if was_pinned else "Nothing was pinned.")


def rollback(
    state: State = None,
    revision: Revision = None,
    brokers: flags.SomeBrokers = None,
    state_topic: StateTopic = None,
    kafka_config: flags.KafkaConfig = None,
) -> None:
    """Publish an earlier revision's metric, and learn on from it."""
    state, revision = _arguments(state, revision, state_topic)
    _opened(state, brokers, state_topic, kafka_config).roll_back(revision)
    print(f"A rollback to revision {revision} is asked for. {_WHEN}")


def _arguments(
    state: Path | None, revision: int | None, topic: str | None
) -> tuple[Path | None, int]:
    """With a state topic, the one argument is the revision."""
    if revision is not None:
        return state, revision
    if topic is None or not str(state).isdecimal():
        raise BadParameter("name one that `history` lists", param_hint="REVISION")
    return None, int(str(state))


def _opened(
    state: Path | None, brokers: str | None, topic: str | None, config: Path | None
) -> "History":
    from streamdml.kafka.history import History
    from streamdml.kafka.settings import read_options

    return History(state, brokers=brokers, state_topic=topic, kafka_options=read_options(config))


def _as_json(entry: "Entry") -> dict[str, Any]:
    return entry._asdict() | {"time": entry.time.isoformat()}


def _as_row(entry: "Entry", pinned: int | None) -> list[str]:
    from streamdml.base.storage import typed

    summary = typed(entry.scores, _Listed)
    serving = summary.leader or summary.learner
    accuracies = summary.accuracy, summary.baseline_accuracy
    if summary.scores:
        accuracies = summary.scores.get(serving), summary.scores.get("standardized")
    scores = ["" if accuracy is None else f"{accuracy:.1%}" for accuracy in accuracies]
    if summary.rmse is not None:
        scores = [f"RMSE {error or 0:.4g}" for error in (summary.rmse, summary.baseline_rmse)]
    if entry.restores is not None:  # The scores are the learner's, not this metric's.
        serving, scores = f"as {entry.restores}", ["", ""]
    return [
        f"{entry.revision}{' pinned' * (entry.revision == pinned)}",
        *(f"{entry.time:%Y-%m-%d %H:%M:%S}", f"{summary.events:,}", serving),
        *scores,
    ]
