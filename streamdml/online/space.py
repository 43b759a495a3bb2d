"""Making, growing and refreshing the arrays that the compiled loops work on."""

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.layout import (
    FARTHEST,
    FIRST_MOVES,
    Arrays,
    Column,
    Floats,
    Gauge,
    Singles,
    Tally,
    Vote,
)
from streamdml.compiled.mapping import stored_rows
from streamdml.compiled.tracking import USUAL_REACH
from streamdml.linalg import lengths

# A feature that has not varied gets this many times the widest scale. It then barely counts, yet
# the metric stays positive definite.
IDLE_SCALE = 1e3
_REMAP_CELLS = 1 << 20


def allocate(rank: int = 0, width: int = 0, capacity: int = 0) -> Arrays:
    columns = np.zeros((Column.FIRST + FIRST_MOVES, width))
    columns[Column.SCALE] = 1
    columns[Column.REACH] = USUAL_REACH
    tally = np.zeros(len(Tally))
    tally[[Tally.ZOOM, Tally.LEVEL]] = 1
    return Arrays(
        components=np.zeros((rank, width)),
        columns=columns,
        raw=np.full((capacity, width), np.nan),
        mapped=_aligned_singles(rank, capacity),
        votes=np.zeros((len(Vote), capacity)),
        tilt=np.zeros((rank, width if rank < width else 0)),
        gauges=np.zeros((len(Gauge), 3)),
        tally=tally,
    )


def enlarged(arrays: Arrays, rank: int, width: int, capacity: int) -> Arrays:
    larger = allocate(rank, width, capacity)
    for name, old in arrays._asdict().items():
        getattr(larger, name)[tuple(map(slice, old.shape))] = old
    return larger


def widened(arrays: Arrays, rank: int, width: int) -> Arrays:
    """Add features. Stored rows lack them, so their distances stay as they are."""
    old_rank, old_width = arrays.components.shape
    wider = enlarged(arrays, rank, width, len(arrays.raw))
    added = wider.components[:, old_width:]
    if rank - old_rank == width - old_width:
        np.fill_diagonal(added[old_rank:], 1)
    else:
        random = np.random.default_rng([int(arrays.tally[Tally.SEED]), width])
        added[:] = random.standard_normal(added.shape)
    wider.columns[Column.SCALE, old_width:] = _idle_scale(wider)
    level(wider, np.arange(width) >= old_width)
    return wider


def varied(arrays: Arrays) -> NDArray[np.bool_]:
    """Mark the features that have moved by more than rounding error."""
    spread = np.sqrt(arrays.columns[Column.MOVE_VARIANCE])
    rounding = np.maximum(1e-15 * np.abs(arrays.columns[Column.MOVE_MEAN]), 1e-100)
    mask: NDArray[np.bool_] = spread > rounding
    return mask


def update_columns(arrays: Arrays) -> None:
    """Bring each feature's centre and scale up to date. L and the window must follow."""
    columns = arrays.columns
    spread, middle = np.sqrt(columns[Column.MOVE_VARIANCE]), columns[Column.MOVE_MEAN]
    columns[Column.SCALE] = spread
    columns[Column.SCALE, ~varied(arrays)] = _idle_scale(arrays)
    # The mean, unless an outlier has dragged it away from all the other values.
    reach = USUAL_REACH * spread
    center = np.minimum(np.maximum(columns[Column.MEAN], middle - reach), middle + reach)
    np.copyto(columns[Column.CENTER], center, where=columns[Column.COUNT] > 0)


def level(arrays: Arrays, newcomers: NDArray[np.bool_]) -> None:
    """Give `newcomers`, once they are scaled, the weight that is typical of the other features."""
    if newcomers.any():
        weights = lengths(arrays.components[:, newcomers])
        weights = np.where(weights > 0, weights, 1) * arrays.columns[Column.SCALE, newcomers]
        typical = _typical_weight(arrays, varied(arrays) & ~newcomers)
        arrays.components[:, newcomers] *= typical / weights


def scaled_map(arrays: Arrays) -> tuple[NDArray[np.bool_], Floats]:
    """Return which features have varied, and `L · diag(scale)` over those."""
    active = varied(arrays)
    return active, arrays.components[:, active] * arrays.columns[Column.SCALE, active]


def set_scaled_map(arrays: Arrays, active: NDArray[np.bool_], scaled: Floats) -> None:
    arrays.components[:, active] = scaled / arrays.columns[Column.SCALE, active]


def resize(arrays: Arrays, factor: float) -> None:
    """Multiply every distance by `factor`. The window must follow."""
    arrays.components[:] *= factor
    arrays.gauges[: Gauge.SHORTFALL, 1] += 2 * np.log(factor)


def remap(arrays: Arrays) -> None:
    """Map the window afresh, which also clears the rounding error that steps leave in it."""
    rows = stored_rows(arrays)
    zoom = arrays.tally[Tally.ZOOM] = 1 / _typical_weight(arrays, varied(arrays))
    components = zoom * arrays.components
    block = max(_REMAP_CELLS // max(components.shape[1], 1), 1)
    for start in range(0, rows, block):
        slots = slice(start, min(start + block, rows))
        mapped = components @ centered(arrays, arrays.raw[slots]).T
        arrays.mapped[:, slots] = np.clip(mapped, -FARTHEST, FARTHEST, out=mapped)


def centered(arrays: Arrays, rows: Floats) -> Floats:
    offsets: Floats = rows - arrays.columns[Column.CENTER]
    offsets[np.isnan(offsets)] = 0
    return offsets


def schedule(arrays: Arrays, longest_wait: int) -> int:
    """Set the next refresh, and return the wait: short at first, while scales are still unsure."""
    clock = int(arrays.tally[Tally.CLOCK])
    wait = min(max(clock // 4, 1), longest_wait)
    arrays.tally[Tally.REFRESH_AT] = clock + wait
    return wait


def _typical_weight(arrays: Arrays, features: NDArray[np.bool_]) -> float:
    """How far one scale's step in one of `features` moves a mapped point, as a root mean square."""
    scaled = arrays.components[:, features] * arrays.columns[Column.SCALE, features]
    return float(np.sqrt(np.vdot(scaled, scaled) / max(scaled.shape[1], 1))) or 1.0


def _aligned_singles(rows: int, columns: int) -> Singles:
    """Zeros that start on a cache line: vector loads that straddle two are much slower."""
    buffer = np.zeros(rows * columns + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + rows * columns].reshape(rows, columns)


def _idle_scale(arrays: Arrays) -> float:
    active = varied(arrays)
    return IDLE_SCALE * float(arrays.columns[Column.SCALE, active].max()) if active.any() else 1.0
