"""Version 3 of a saved learner, and the summaries that came with it: both gained witnesses."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from streamdml.base.features import Features
from streamdml.base.metric import Metric, features_of
from streamdml.base.model.summary import ModelSummary
from streamdml.base.storage import State, expanded, key_from_json
from streamdml.base.validation.values import Floats
from streamdml.compiled.layout import COLUMN_ROWS, Column
from streamdml.compiled.sparse import USES
from streamdml.online.schema import witnesses


def with_witnesses(state: State) -> State:
    """Turn version 2 into 3, which has witnesses, and tells a row's number from a given id.

    Version 2 did not, so each of its ids counts as given: `forget` then finds it either way.
    """
    values, arrays = expanded(state)
    window = {"number_offset": 0, "first_ids": []} | values["window"]
    ids = list(map(key_from_json, [*window["ids"], *values.get("memory", [[]])[0]]))
    if "vocabulary" in values:
        number, names = values["rows"], list(map(key_from_json, values["vocabulary"]["names"]))
        parts = np.ones(len(arrays["indices"])), arrays["indices"], arrays["starts"]
        has: Any = csr_array(parts, shape=(len(ids), len(names)))
        has.check_format()
        uses = np.ceil(arrays["names"][:, USES])
    else:
        number = arrays["tally"][0]
        features = Features.from_json(values["features"])
        names, is_category = list(features.columns), witnesses.are_categories(features)
        tables = [arrays["raw"][: len(window["ids"])]]
        tables += [arrays["memory"][:, 2:]] if "memory" in arrays else []
        has = witnesses.have_values(np.vstack(tables)[:, : len(is_category)], is_category)
        has[[id is None for id in ids]] = False  # They are other partitions' rows.
        uses = _uses(features, arrays["columns"])
        admission, categories = values.get("admission", {}), values.get("categories", {})
        values["admission"] = {
            "provisional": admission.get("provisional", []),
            "waiting": [[*each, 0] for each in admission.get("waiting", [])],
        }
        values["categories"] = {c: [[text, 0] for text in each] for c, each in categories.items()}
    if "init" in arrays:
        given = features_of(Metric.from_bytes(arrays["init"].tobytes())).positions
        uses[[name in given for name in names[: len(uses)]]] = np.inf
    arrays["witnesses"] = _witnesses(uses, csc_array(has), ids)
    unused = number + window["number_offset"]
    window["has_numeric_ids"] = any(isinstance(id, int | float) and id >= unused for id in ids)
    return State(values | {"window": window}, arrays)


def migrated_summary(summary: ModelSummary) -> ModelSummary:
    """Return a summary with what an older release's lacks. It has no version of its own."""
    if "witnesses" in (arrays := summary.arrays):
        return summary
    columns, uses = arrays["columns"], _uses(summary.features, arrays["columns"])
    added = {
        "columns": np.pad(columns, [(0, COLUMN_ROWS - len(columns)), (0, 0)]),
        "witnesses": _witnesses(uses, csc_array((0, len(uses))), []),
        "ids": arrays.get("ids", np.zeros(len(arrays["rows"]), np.int64)),
    }
    return summary._replace(arrays=arrays | added)


def _uses(features: Features, columns: Floats) -> Floats:
    """Return how many points have had each feature that has a name."""
    is_category = witnesses.are_categories(features)
    counts, means = columns[[Column.COUNT, Column.MEAN], : len(is_category)]
    uses: Floats = np.rint(counts * np.where(is_category, means, 1))
    return uses


def _witnesses(uses: Floats, has: Any, ids: Sequence[Hashable]) -> Floats:
    """Take the held rows for witnesses. The ids of the others are not known.

    So any request to forget removes them from a name that few rows have had.
    """
    table, held = witnesses.blank(len(uses)), np.diff(has.indptr)
    is_common = uses > witnesses.MOST
    for is_chosen, digest in ((is_common, witnesses.LASTING), (~is_common, witnesses.UNKNOWN)):
        witnesses.add(table, is_chosen, digest, (uses - held)[is_chosen])
    for place in np.flatnonzero(held).tolist():
        witnesses.refill(table, place, ids, has.indices[has.indptr[place] : has.indptr[place + 1]])
    return table
