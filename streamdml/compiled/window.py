"""The window of recent labelled rows: storing, searching and voting."""

import math

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import entry, kernel, whole
from streamdml.compiled.layout import FARTHEST, Arrays, Column, Floats, Singles, Slots, Tally, Vote
from streamdml.compiled.mapping import project, stored_rows
from streamdml.compiled.tracking import measure_pair

_BLOCK = 128
_TAKEN = np.int32(2**31 - 1)


@kernel
def locate(arrays: Arrays, x: Floats) -> Singles:
    """Map a point as the window's rows are mapped."""
    u, zoom = project(arrays, x), arrays.tally[Tally.ZOOM]
    z = np.empty(len(u), np.float32)
    for r in range(len(u)):
        z[r] = min(max(zoom * u[r], -FARTHEST), FARTHEST)
    return z


@kernel
def scan(arrays: Arrays, z: Singles) -> Singles:
    """Return the squared distance from a mapped point to each row."""
    return scan_columns(arrays.mapped, stored_rows(arrays), z)


@kernel
def scan_columns(mapped: Singles, rows: int, z: Singles) -> Singles:
    """As `scan`, for the first `rows` columns of `mapped`."""
    squared = np.zeros(rows, np.float32)
    r = 0
    while r + 4 <= len(z):
        z0, z1, z2, z3 = z[r], z[r + 1], z[r + 2], z[r + 3]
        for i in range(rows):
            d0, d1 = mapped[r, i] - z0, mapped[r + 1, i] - z1
            d2, d3 = mapped[r + 2, i] - z2, mapped[r + 3, i] - z3
            squared[i] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
        r += 4
    while r < len(z):
        z0 = z[r]
        for i in range(rows):
            d0 = mapped[r, i] - z0
            squared[i] += d0 * d0
        r += 1
    return squared


@kernel
def nearest(squared: Singles, wanted: int) -> Slots:
    """Return the slots of the smallest distances, nearest first.

    Each is drawn from the block with the smallest minimum. Floats that are not negative sort as
    their bits do, and minima of integers vectorise, which beats a pass with branches.
    """
    bits, rows = squared.view(np.int32).copy(), len(squared)
    minima = np.empty((rows + _BLOCK - 1) // _BLOCK, np.int32)
    for block in range(len(minima)):
        minima[block] = _least(bits, block * _BLOCK, min((block + 1) * _BLOCK, rows))
    slots = np.empty(min(wanted, rows), np.int64)
    for place in range(len(slots)):
        least = _least(minima, whole(0), len(minima))
        block = _first(minima, whole(0), len(minima), least)
        start, stop = block * _BLOCK, min((block + 1) * _BLOCK, rows)
        slots[place] = _first(bits, start, stop, least)
        bits[slots[place]] = _TAKEN
        minima[block] = _least(bits, start, stop)
    return slots


@kernel
def _least(values: NDArray[np.int32], start: int, stop: int) -> np.int32:
    least = _TAKEN
    for i in range(np.uint64(start), np.uint64(stop)):  # Unsigned, so never counted from the end.
        least = min(least, values[i])
    return least


@kernel
def _first(values: NDArray[np.int32], start: int, stop: int, value: np.int32) -> int:
    first = _TAKEN
    for i in range(np.uint64(start), np.uint64(stop)):
        first = min(first, np.int32(i) if values[i] == value else _TAKEN)
    return int(np.int64(first))


@kernel
def store(arrays: Arrays, x: Floats, z: Singles, label: int, weight: float) -> None:
    """Put a row in the place of the oldest."""
    slot = int(arrays.tally[Tally.ROWS]) % len(arrays.raw)
    for j in range(len(x)):
        arrays.raw[slot, j] = x[j]
    for r in range(len(z)):
        arrays.mapped[r, slot] = z[r]
    arrays.votes[Vote.LABEL, slot] = label
    arrays.votes[Vote.WEIGHT, slot] = weight
    arrays.tally[Tally.ROWS] += 1


@kernel
def random_slot(arrays: Arrays) -> int:
    """Pick a row by hashing the clock, which needs no generator and replays exactly."""
    mixed = np.uint64(arrays.tally[Tally.CLOCK] + arrays.tally[Tally.SEED])
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(mixed >> np.uint64(32))) % stored_rows(arrays)


@kernel
def measure_random_pair(arrays: Arrays, z: Singles, label: int) -> None:
    """Show the gauges a typical pair: a new row with any stored one."""
    if stored_rows(arrays):
        slot, squared = random_slot(arrays), 0.0
        for r in range(len(z)):
            squared += ((z[r] - arrays.mapped[r, slot]) / arrays.tally[Tally.ZOOM]) ** 2
        measure_pair(arrays, arrays.votes[Vote.LABEL, slot] == label, squared)


@entry
def neighbors(arrays: Arrays, x: Floats, wanted: int) -> Slots:
    return nearest(scan(arrays, locate(arrays, x)), wanted)


@entry
def predict(arrays: Arrays, x: Floats, wanted: int) -> int:
    """Return the label with the most votes: of equals, the one that was seen first."""
    squared = scan(arrays, locate(arrays, x))
    return winner(arrays.votes, squared, nearest(squared, wanted))


@entry
def vote_shares(arrays: Arrays, x: Floats, wanted: int, labels: int) -> Floats:
    squared = scan(arrays, locate(arrays, x))
    totals = np.zeros(labels)
    for slot in nearest(squared, wanted):
        totals[int(arrays.votes[Vote.LABEL, slot])] += vote(arrays.votes, squared, slot)
    total = 0.0
    for label in range(labels):
        total += totals[label]
    for label in range(labels):
        totals[label] = totals[label] / total if total else 1 / labels
    return totals


@entry
def predict_standardized(arrays: Arrays, x: Floats, wanted: int) -> int:
    """As `predict`, but by Euclidean distance on features divided by their deviations."""
    mean, variance = arrays.columns[Column.MEAN], arrays.columns[Column.VARIANCE]
    query, precision = np.empty(len(x)), np.empty(len(x))
    for j in range(len(x)):
        query[j] = mean[j] if np.isnan(x[j]) else x[j]
        precision[j] = 1 / variance[j] if variance[j] > 1e-300 else 0.0
    squared = np.empty(stored_rows(arrays), np.float32)
    for i in range(len(squared)):
        total = 0.0
        for j in range(len(x)):
            stored, usual = arrays.raw[i, j], mean[j]
            delta = (usual if np.isnan(stored) else stored) - query[j]
            total += delta * delta * precision[j]
        squared[i] = min(total, FARTHEST * FARTHEST)
    return winner(arrays.votes, squared, nearest(squared, wanted))


@kernel
def vote(votes: Floats, squared: Singles, slot: int) -> float:
    """A row's weight over its distance, as in River's k-NN. A duplicate outvotes all others."""
    distance = math.sqrt(min(squared[slot], 1e38)) + 1e-20
    return float(max(votes[Vote.WEIGHT, slot] / distance, 1e-300))


@kernel
def winner(votes: Floats, squared: Singles, slots: Slots) -> int:
    best, most = 0.0, -1.0
    for candidate in slots:
        label, total = votes[Vote.LABEL, candidate], 0.0
        for slot in slots:
            if votes[Vote.LABEL, slot] == label:
                total += vote(votes, squared, slot)
        if total > most or (total == most and label < best):
            best, most = label, total
    return int(best)
