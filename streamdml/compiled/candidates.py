"""One labelled row for all of `AutoMetric`'s candidates, in one call."""

from enum import IntEnum

from streamdml.compiled import contrast as contrasts
from streamdml.compiled import fixed, itml, lmnn, nca, rca, window
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import Arrays, Floats, Scalar, Singles, Vote, Work

# `Arrays`, less the work space.
Member = tuple[Floats, Floats, Floats, Singles, Floats, Floats, Floats, Floats, Floats]


class CandidateId(IntEnum):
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
    members: tuple[Member, ...],
    candidate_ids: bytes,
    served: int,
    work: Work,
    packed: bytes,
    label: int,
    weight: float,
    voters: int,
    rate: float,
    sums: rca.Sums,
    results: Floats,
    line: int,
) -> int:
    """Test each of the first `members`, who have these `candidate_ids`, and then let it learn.

    They all use the work space of the one in place `served`, who goes first, as a prediction may
    have left it a survey. Return a bit for each seat that is due a refresh.
    """
    due, count = 0, len(candidate_ids)
    # To and fro, so that each row begins with the windows that are still in the cache.
    way = count - 1 if Arrays(*members[0], work).scalars[Scalar.ROWS] % 2 else 1
    for turn in range(count):
        place = (served + way * turn) % count
        arrays, candidate = Arrays(*members[place], work), int(candidate_ids[place])
        if arrays.scalars[Scalar.ROWS]:
            _test(arrays, packed, voters, label, results[line], candidate)
        if candidate == CandidateId.RCA.value:
            due |= rca.add_labeled(arrays, packed, label, weight, sums) << candidate
        elif CandidateId.ITML.value <= candidate <= CandidateId.NCA.value:
            due |= _step(arrays, candidate, packed, label, weight, weight * rate) << candidate
        else:
            due |= fixed.keep_labeled(arrays, packed, label, weight) << candidate
        work.cached_at[0] = -1
    return due


@inlined
def _test(
    arrays: Arrays, packed: bytes, wanted: int, label: int, out: Floats, candidate: int
) -> None:
    """Write whether the vote goes to `label`, and below that the label's share of it."""
    voters, right, total = window.knn_query(arrays, packed, wanted), 0.0, 0.0
    for slot in arrays.work.slots[:voters]:
        weight = window.vote(arrays, slot)
        right += weight if arrays.votes[Vote.LABEL, slot] == label else 0.0
        total += weight
    out[0, candidate], out[1, candidate] = window.winner(arrays, voters) == label, right / total


@inlined
def _step(
    arrays: Arrays, candidate: int, packed: bytes, label: int, weight: float, rate: float
) -> bool:
    is_itml, is_lmnn = candidate == CandidateId.ITML.value, candidate == CandidateId.LMNN.value
    wanted = itml.NEIGHBORS if is_itml else lmnn.TARGETS if is_lmnn else nca.CANDIDATES
    near, count = contrasts.of_labeled(arrays, packed, label, weight, wanted)
    if is_itml:
        return itml.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
    if is_lmnn:
        return lmnn.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
    return nca.step(arrays, near, count, rate, contrasts.LABEL_PRIOR)
