"""One labelled row for all of `AutoMetric`'s candidates, in one call."""

from enum import IntEnum

from streamdml.compiled import contrast as contrasts
from streamdml.compiled import fixed, itml, lmnn, nca, rca, window
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import Arrays, Floats, Scalar, Singles, Vote, Work
from streamdml.compiled.tracking import observe_weight

# `Arrays`, less the work space.
CoreArrays = tuple[Floats, Floats, Floats, Singles, Floats, Floats, Floats, Singles, Floats, Floats]


class CandidateId(IntEnum):
    """The candidates that `AutoMetric` may have. A new one goes at the end."""

    EUCLIDEAN = 0
    STANDARDIZED = 1
    ITML = 2
    LMNN = 3
    NCA = 4
    RCA = 5
    KEPT = 6  # a copy of what was served when things went well
    SOLVED = 7  # a batch solver's result
    CHALLENGER = 8  # a newer one, which has to beat that

    def __str__(self) -> str:
        return self.name.lower()


@entry
def learn_labeled(
    cores: tuple[CoreArrays, ...],
    ids: bytes,
    served: int,
    work: Work,
    packed: bytes,
    label: int,
    weight: float,
    n_neighbors: int,
    rate: float,
    sums: rca.Sums,
    results: Floats,
    line: int,
) -> int:
    """Test each of the first `cores`, which have these `ids`, and then let it learn.

    They all use the work space of the one in place `served`. That goes first, as a prediction may
    have cached its distances. Return a bit for each id that is due a refresh.
    """
    due, count = 0, len(ids)
    # To and fro, so that each row begins with the windows that are still in the cache.
    way = count - 1 if Arrays(*cores[0], work).scalars[Scalar.ROWS] % 2 else 1
    for turn in range(count):
        place = (served + way * turn) % count
        arrays, id = Arrays(*cores[place], work), int(ids[place])
        if arrays.scalars[Scalar.ROWS]:
            _test(arrays, packed, n_neighbors, label, results[line], id)
        if id == CandidateId.RCA.value:
            due |= rca.add_labeled(arrays, packed, label, weight, sums) << id
        elif CandidateId.ITML.value <= id <= CandidateId.NCA.value:
            due |= (
                _step(arrays, id, packed, label, weight, observe_weight(arrays, weight) * rate)
                << id
            )
        else:
            due |= fixed.keep_labeled(arrays, packed, label, weight) << id
        work.cached_at[0] = -1
    return due


@inlined
def _test(arrays: Arrays, packed: bytes, wanted: int, label: int, out: Floats, id: int) -> None:
    """Write whether the vote goes to `label`, and below that the label's share of it."""
    n_neighbors, right, total = window.knn_query(arrays, packed, wanted), 0.0, 0.0
    for slot in arrays.work.slots[:n_neighbors]:
        weight = window.vote(arrays, slot)
        right += weight if arrays.votes[Vote.LABEL, slot] == label else 0.0
        total += weight
    out[0, id], out[1, id] = window.winner(arrays, n_neighbors) == label, right / total


@inlined
def _step(arrays: Arrays, id: int, packed: bytes, label: int, weight: float, rate: float) -> bool:
    is_itml, is_lmnn = id == CandidateId.ITML.value, id == CandidateId.LMNN.value
    wanted = itml.NEIGHBORS if is_itml else lmnn.TARGETS if is_lmnn else nca.CANDIDATES
    near, count = contrasts.of_labeled(arrays, packed, label, weight, wanted)
    if is_itml:
        return itml.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
    if is_lmnn:
        return lmnn.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
    return nca.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
