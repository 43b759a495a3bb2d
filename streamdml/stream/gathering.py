"""Gathering events as evidence for a batch solver."""

import logging
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from streamdml.base import limits
from streamdml.base.categories import Encoding, Indicator
from streamdml.base.features import Features
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import (
    Chunklet,
    Event,
    Forget,
    Labeled,
    Pair,
    Triplet,
    Unlabeled,
    kind_of,
)
from streamdml.base.validation import evidence as evidence_checks
from streamdml.base.validation.labels import FractionalLabels
from streamdml.base.validation.values import Floats
from streamdml.batch.checks import means_none
from streamdml.batch.evidence import NONE, Evidence, as_rows, filled
from streamdml.batch.sampling import drawn_by_weight
from streamdml.errors import InputError
from streamdml.stream.files import FileSource
from streamdml.stream.records import OnReject, process

_log = logging.getLogger("streamdml")


class Gathering:
    """The evidence in a file, for the method called `user`. Kinds not in `takes` are refused."""

    def __init__(
        self,
        user: str,
        takes: Collection[str],
        unlabeled: Hashable = None,
        given: Collection[Hashable] = (),
    ) -> None:
        """Start with no evidence. The `given` features are those of a metric to start from."""
        self.names: list[Any] | None = None  # of the features of `evidence`
        self._given = given
        self.counts = Counts()
        self.kinds: set[str] = set()  # of all events, used or not
        self.lines: list[int] = []  # that each point came from
        self._user, self._takes, self._unlabeled = user, takes, unlabeled
        self._features = Features()
        self._blank: set[Hashable] = set()  # the features whose values have all been missing
        self._rows: list[Floats] = []
        self._labels: list[int] = []
        self._targets: list[float] = []
        self._fractional_labels = FractionalLabels()
        self._chunklets: list[int] = []
        self._classes: dict[Hashable, int] = {}
        self._groups: dict[Hashable, int] = {}
        self._conflicts: list[tuple[int, Hashable]] = []
        self._tuples: dict[str, list[int]] = {}
        self._distances: list[float] = []
        self._weights: list[float] = []  # of each event
        self._starts: list[int] = []  # each event's first point

    def read(self, source: FileSource, on_reject: OnReject) -> None:
        process(source, source.decode, self._add, self.counts, on_reject)

    def evidence(self) -> Evidence:
        if not self._rows or not self._features.width:
            raise InputError("there is no event with a feature and a weight above 0 to learn from")
        if self._classes and "unlabeled points" in self.kinds.intersection(self._takes):
            labelled = sum(label != NONE for label in self._labels)
            _log.info("%s of the %s points have a label", f"{labelled:,}", f"{len(self._rows):,}")
        known = [(one, self._groups[name]) for one, name in self._conflicts if name in self._groups]
        if unknown := len(self._conflicts) - len(known):
            _log.warning(
                "%d of the groups in differs_from have no points, and are left out", unknown
            )
        return Evidence(
            self._points(),
            labels=np.array(self._labels, np.int32),
            similar=as_rows(self._tuples.get("similar pairs", []), 2),
            dissimilar=as_rows(self._tuples.get("dissimilar pairs", []), 2),
            measured=as_rows(self._tuples.get("distances", []), 2),
            distances=np.array(self._distances),
            triplets=as_rows(self._tuples.get("triplets", []), 3),
            chunklets=np.array(self._chunklets, np.int32),
            conflicts=as_rows(sorted(set(known)), 2),
            targets=np.array(self._targets),
        )

    def weighted(self, evidence: Evidence, seed: int) -> Evidence:
        """Return a sample of its `evidence`, in which each event counts by its weight."""
        is_drawn = drawn_by_weight(np.array(self._weights), evidence.labels[self._starts], seed)
        if is_drawn.all():
            return evidence
        counts = f"{is_drawn.sum():,}", f"{len(is_drawn):,}"
        _log.info("%s of the %s events were drawn, by their weights", *counts)
        return evidence.without(np.repeat(~is_drawn, np.diff([*self._starts, len(self._rows)])))

    def _add(self, event: Event, line: int) -> int:
        """Check all of an event, then keep it, and count it as one."""
        kind, points, detail = _checked(event, "targets" in self._takes)
        if kind == "labels" and means_none(detail, self._unlabeled):
            kind = "unlabeled points"
        weight = evidence_checks.checked_weight(event.weight)
        self.kinds.add(kind)
        if kind not in self._takes:
            raise InputError(f"{self._user} cannot use {kind}: only {', '.join(self._takes)}")
        if kind == "labels" and detail not in self._classes:
            limits.require_within(len(self._classes) + 1, limits.MOST_CLASSES, "classes")
            self._fractional_labels.add([detail])
        known, changing = self._features, self._first_texts(points)
        features = (known.without(changing) if changing else known).including(points)
        rows = [features.row(point) for point in points]
        if not (weight and rows):
            return 1
        if changing:
            is_kept = np.array([name not in changing for name in known.columns])
            self._rows = [row[is_kept[: len(row)]] for row in self._rows]
        if self._blank or features is not known:
            empty = (features.columns[j] for j in np.flatnonzero(np.isnan(rows).all(axis=0)))
            self._blank = {n for n in empty if n in self._blank or n not in known.positions}
        self._features = features
        self._weights.append(weight)
        self._starts.append(len(self._rows))
        label = chunklet = NONE
        if kind == "labels":
            label = self._classes.setdefault(detail, len(self._classes))
        elif kind == "targets":
            self._targets.append(detail)
        elif kind == "chunklets":
            name, others = detail
            chunklet = self._groups.setdefault(
                object() if name is None else name, len(self._groups)
            )
            self._conflicts += [(chunklet, other) for other in others]
        elif kind != "unlabeled points":
            first = len(self._rows)
            self._tuples.setdefault(kind, []).extend(range(first, first + len(rows)))
            self._distances += [detail] if kind == "distances" else []
        self._rows += rows
        self._labels += [label] * len(rows)
        self._chunklets += [chunklet] * len(rows)
        self.lines += [line] * len(rows)
        return 1

    def _first_texts(self, points: list[Any]) -> set[Hashable]:
        """Return the features that were taken for numbers while empty, and now have text."""
        dicts = [point for point in points if isinstance(point, dict)]
        return {name for name in self._blank for x in dicts if isinstance(x.get(name), str)}

    def _points(self) -> Floats:
        """Return the points, without the categories and the names that came in one row only."""
        points = np.full((len(self._rows), self._features.width), np.nan)
        for point, row in zip(points, self._rows, strict=True):
            point[: len(row)] = row
        places, names = self._features.positions, self._features.names
        for known in self._features.encoding.columns.values():
            # A row is not of a category that first came after it.
            columns = [places[name] for name in known.values()]
            block = points[:, columns]
            block[np.isnan(block) & ~np.isnan(block).all(axis=1, keepdims=True)] = 0
            points[:, columns] = block
        if self._features.named:
            values, ones = (~np.isnan(points)).sum(axis=0), (np.abs(points) > 0).sum(axis=0)
            self.names = [
                name
                for name in names
                if name in self._given
                or (
                    ones[places[name]] > 1 if type(name) is Indicator else values[places[name]] != 1
                )
            ]
            if not self.names:
                raise InputError("no feature or category comes in more than one row")
            for name in Encoding(self.names).lone_names:
                np.nan_to_num(points[:, places[name]], copy=False)
            names = tuple(self.names)
        return np.ascontiguousarray(filled(points)[:, [places[name] for name in names]])


def _checked(event: Event, takes_targets: bool) -> tuple[str, list[Any], Any]:
    """Return an event's kind of evidence, its points, and whatever else it says."""
    match event:
        case Labeled() if takes_targets:
            return "targets", [event.x], evidence_checks.checked_target(event.y)
        case Labeled():
            return "labels", [event.x], evidence_checks.checked_label(event.y)
        case Unlabeled():
            return "unlabeled points", [event.x], None
        case Triplet():
            return "triplets", [event.anchor, event.near, event.far], None
        case Chunklet():
            groups = evidence_checks.checked_groups(event.group, event.differs_from)
            return "chunklets", event.points, groups
        case Pair():
            (label,), is_distance = evidence_checks.pair_labels(event.similar, event.distance, None)
            kind = "distances" if is_distance else f"{'' if label else 'dis'}similar pairs"
            return kind, [event.a, event.b], label
        case Forget():
            raise InputError("forget events are for `streamdml learn`: leave the row out instead")
    raise InputError(f"{kind_of(event)} events are for `streamdml learn --learner feedback`")
