"""Making, growing and refreshing the arrays that the compiled loops work on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.linalg import lengths, rotation, svd
from streamdml.base.storage import grown, matching, stored_key
from streamdml.compiled import mapping, scaling
from streamdml.compiled.layout import (
    FIRST_MOVES,
    MOST_GATHERED,
    MOST_WAITING,
    TILE,
    WIDE,
    Arrays,
    Column,
    DistanceStat,
    Floats,
    Form,
    Scalar,
    Vote,
    Work,
    aligned_zeros,
    is_single,
    stored_rows,
    whole_tiles,
)
from streamdml.online import wide

COLUMN_ROWS = max(Column) + 1
_PERSISTENT = [name for name in Arrays._fields if name not in ("gathered", "wide", "work")]
_INDEXED_BY_ENUM = {"columns", "distance_stats", "scalars", "votes"}  # along their first axis


def allocate(rank: int = 0, width: int = 0, capacity: int = 0) -> Arrays:
    columns = np.zeros((COLUMN_ROWS, width))
    columns[Column.SCALE] = 1
    scalars = np.zeros(len(Scalar))
    scalars[[Scalar.WINDOW_SCALE, Scalar.TARGET_NORM, Scalar.USUAL_WEIGHT]] = 1
    tiles = whole_tiles(capacity)
    wide_shape = (rank + 2 * MOST_WAITING, width) if rank == width >= WIDE else (0, 0)
    return Arrays(
        components=aligned_zeros((rank, width), np.float64),
        columns=columns,
        raw=np.full((capacity, width), np.nan),
        mapped=aligned_zeros((tiles, rank, TILE), np.float32),
        votes=aligned_zeros((len(Vote), TILE * tiles), np.float64),
        subspace_gradient=np.zeros((rank, width if rank < width else 0)),
        gathered=np.eye(rank if rank <= MOST_GATHERED else 0),
        wide=aligned_zeros(wide_shape, np.float32),
        distance_stats=np.zeros((len(DistanceStat), 3)),
        scalars=scalars,
        work=Work.blank(rank, width, tiles),
    )


def enlarged(arrays: Arrays, rank: int, width: int, capacity: int) -> Arrays:
    larger = allocate(rank, width, capacity)
    for name in _PERSISTENT:
        old = getattr(arrays, name)
        getattr(larger, name)[tuple(map(slice, old.shape))] = old
    if larger.gathered.shape == arrays.gathered.shape:
        larger.gathered[:] = arrays.gathered
    if len(larger.wide) and len(arrays.wide):
        old_rank = len(arrays.components)
        larger.wide[:old_rank, :old_rank] = arrays.wide[:old_rank]
        for new, old in zip(wide.waiting(larger), wide.waiting(arrays), strict=True):
            new[:, :old_rank] = old
    else:
        larger.scalars[wide.COUNTS] = 0
    return larger


def stored(arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Return the arrays as files hold them."""
    saved = {stored_key(name): array for name, array in _untiled(arrays).items()}
    if has_gathered(arrays):
        saved["gathered"] = arrays.gathered
    if wide.has_waiting(arrays):
        saved["pulls"], saved["pushes"] = wide.waiting(arrays)
    return saved


def restored(saved: dict[str, NDArray[Any]], rank: int, width: int, form: Form) -> Arrays:
    """Undo `stored`, and refuse any array of the wrong shape."""
    capacity = len(saved["raw"])
    arrays = allocate(rank, width, capacity)
    arrays.scalars[Scalar.FORM] = form
    for name, blank in _untiled(arrays).items():
        key = stored_key(name)
        array = (
            grown(saved, key, blank, 0) if name in _INDEXED_BY_ENUM else matching(saved, key, blank)
        )
        if name == "mapped":
            tiles, lanes = np.divmod(np.arange(capacity), TILE)
            arrays.mapped[tiles, :, lanes] = array.T
        else:
            getattr(arrays, name)[..., : array.shape[-1]] = array
    if "gathered" in saved:
        arrays.gathered[:] = matching(saved, "gathered", arrays.gathered)
    arrays.scalars[Scalar.FORM] = form  # The saved scalars have replaced it.
    if wide.has_waiting(arrays):
        for name, steps, count in zip(
            ("pulls", "pushes"), wide.waiting(arrays), arrays.scalars[wide.COUNTS], strict=True
        ):
            if not (is_single(arrays) and count == len(steps) <= MOST_WAITING):
                raise ValueError("the waiting steps do not match their count")
            steps[:] = matching(saved, name, steps)
    if _is_rebuilt(arrays) and arrays.scalars[Scalar.ROWS] >= 0:
        map_window(arrays)
    return arrays


def _is_rebuilt(arrays: Arrays) -> bool:
    """Tell whether the mapped window follows exactly from the rest, and is worth leaving out."""
    return len(arrays.wide) > 0 and bool(arrays.scalars[Scalar.FORM] != Form.DOUBLE)


def _untiled(arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Return the persistent arrays by name, with the window's as long as its capacity."""
    (tiles, rank, _), capacity = arrays.mapped.shape, len(arrays.raw)
    parts = {name: getattr(arrays, name) for name in _PERSISTENT}
    parts["votes"] = arrays.votes[:, :capacity].copy()
    if _is_rebuilt(arrays):
        del parts["mapped"]
    else:
        mapped = arrays.mapped.transpose(1, 0, 2).reshape(rank, TILE * tiles)
        parts["mapped"] = mapped[:, :capacity].copy()
    return parts


def has_gathered(arrays: Arrays) -> bool:
    return not np.array_equal(arrays.gathered, np.eye(len(arrays.gathered)))


def stepped(arrays: Arrays) -> Floats:
    """Return L as it will be after the steps that wait."""
    if wide.has_waiting(arrays):
        components = arrays.components.copy()
        wide.take_steps(arrays, components)
        wide.cut_to_singles(components)
        return components
    return arrays.gathered @ arrays.components if arrays.gathered.size else arrays.components


def replace_map(arrays: Arrays, components: Floats) -> None:
    """Replace L, and drop the steps gathered for the old one. The caller must remap the window."""
    arrays.components[:] = components
    arrays.gathered[:] = np.eye(len(arrays.gathered))
    arrays.scalars[wide.COUNTS] = 0


def widened(arrays: Arrays, rank: int, width: int) -> Arrays:
    """Add features. Stored rows lack them, so they add nothing to those rows' distances."""
    old_rank, old_width = arrays.components.shape
    wider = enlarged(arrays, rank, width, len(arrays.raw))
    if rank > old_rank and has_gathered(arrays):  # They would not fit the new components.
        wider.components[:old_rank, :old_width] = stepped(arrays)
        wider.mapped[:, :old_rank] = arrays.gathered @ arrays.mapped
    added = wider.components[:, old_width:]
    if rank - old_rank == width - old_width:
        np.fill_diagonal(added[old_rank:], 1)
    else:
        random = np.random.default_rng([int(arrays.scalars[Scalar.SEED]), width])
        added[:] = random.standard_normal(added.shape)
    widest = wider.columns[Column.SCALE].max(where=varied(wider), initial=0)
    wider.columns[Column.SCALE, old_width:] = scaling.IDLE_SCALE * widest or 1.0
    level(wider, np.arange(width) >= old_width)
    if is_single(wider):
        map_window(wider)
    return wider


def narrowed(arrays: Arrays, rank: int, is_kept: NDArray[np.bool_]) -> Arrays:
    """Drop features, and keep the distances on the others. The caller must remap the window."""
    narrower = allocate(rank, int(is_kept.sum()), len(arrays.raw))
    narrower.columns[:], narrower.raw[:] = arrays.columns[:, is_kept], arrays.raw[:, is_kept]
    for name in ("votes", "distance_stats", "scalars"):
        getattr(narrower, name)[:] = getattr(arrays, name)
    narrower.scalars[wide.COUNTS] = 0
    components = stepped(arrays)[:, is_kept]
    # Where each feature had a component of its own, those that stay keep their outputs.
    like = components[is_kept][:rank] if len(components) == len(is_kept) else components[:rank]
    narrower.components[:] = reduced(components, narrower.columns[Column.SCALE], like)
    return narrower


def reduced(components: Floats, scales: Floats, like: Floats) -> Floats:
    """Return the leading directions of a map on scaled features: as many as `like`, and near it."""
    if len(components) == len(like):
        return components
    leading = svd(components * scales)[0][:, : len(like)].T @ components
    rotated: Floats = rotation(leading * scales, like * scales) @ leading
    return rotated


def oldest_first(arrays: Arrays) -> NDArray[np.int64]:
    """Return the slots of the window's rows."""
    end = int(arrays.scalars[Scalar.ROWS])
    return np.arange(end - stored_rows(arrays), end) % max(len(arrays.raw), 1)


def keep_rows(arrays: Arrays, slots: NDArray[np.int64], rows: Floats, gone: Floats) -> None:
    """Refill the window with the `rows` from `slots`, and erase the values of those `gone`.

    The rows are passed as a copy, because several maps may share `raw`.
    """
    scalars, columns, count = arrays.scalars, arrays.columns, len(slots)
    arrays.votes[:, :count], arrays.votes[:, count:] = arrays.votes[:, slots], 0
    arrays.raw[:count], arrays.raw[count:], arrays.mapped[:] = rows, np.nan, 0
    scalars[Scalar.REINITIALIZE_AT] += count - scalars[Scalar.ROWS]
    scalars[Scalar.ROWS] = count
    for held in (columns[Column.LAST], *columns[Column.FIRST : Column.FIRST + FIRST_MOVES]):
        np.copyto(held, columns[Column.MOVE_MEAN], where=(held == gone).any(axis=0))
    map_window(arrays)


def varied(arrays: Arrays) -> NDArray[np.bool_]:
    """Mark the features that have moved by more than rounding error."""
    mask = np.empty(arrays.columns.shape[1], np.bool_)
    scaling.mark_varied(arrays.columns, mask)
    return mask


def level(arrays: Arrays, is_new: NDArray[np.bool_]) -> None:
    """Give the new features, once they are scaled, the weight that is typical of the others."""
    if is_new.any():
        weights = lengths(arrays.components.compress(is_new, axis=1))
        weights = np.where(weights > 0, weights, 1) * arrays.columns[Column.SCALE, is_new]
        factors = np.ones(len(is_new))  # Scaling every column is quicker than picking some.
        factors[is_new] = scaling.typical_weight(arrays, varied(arrays) & ~is_new) / weights
        arrays.components[:] *= factors


def scaled_map(arrays: Arrays) -> tuple[NDArray[np.bool_], Floats]:
    """Return which features have varied, and `L · diag(scale)` over those."""
    active = varied(arrays)
    return active, arrays.components[:, active] * arrays.columns[Column.SCALE, active]


def set_scaled_map(arrays: Arrays, active: NDArray[np.bool_], scaled: Floats) -> None:
    arrays.components[:, active] = scaled / arrays.columns[Column.SCALE, active]


def resize(arrays: Arrays, factor: float) -> None:
    """Multiply every distance by `factor`. The caller must remap the window."""
    arrays.components[:] *= factor
    is_distance = np.arange(len(DistanceStat)) != DistanceStat.DISTANCE_RATIO
    arrays.distance_stats[is_distance, 1] += 2 * np.log(factor)


def remap(arrays: Arrays) -> None:
    """Map the window afresh, which also clears the rounding error that steps leave in it."""
    arrays.scalars[Scalar.WINDOW_SCALE] = 1 / scaling.typical_weight(arrays, varied(arrays))
    map_window(arrays)


def map_window(arrays: Arrays) -> None:
    if is_single(arrays):
        wide.remap(arrays)
    else:
        mapping.remap(arrays)


def centered(arrays: Arrays, rows: Floats) -> Floats:
    offsets: Floats = rows - arrays.columns[Column.CENTER]
    offsets[np.isnan(offsets)] = 0
    return offsets


def schedule(arrays: Arrays, longest_wait: int) -> int:
    """Set the next refresh, and return the wait: short at first, while scales are still unsure."""
    clock = int(arrays.scalars[Scalar.CLOCK])
    wait = min(max(clock // 4, 1), longest_wait)
    arrays.scalars[Scalar.REFRESH_AT] = clock + wait
    # Among hundreds of features, one or another is always calling for a refresh.
    arrays.scalars[Scalar.REFRESH_NOT_BEFORE] = clock + wait // 2 if _is_rebuilt(arrays) else 0
    return wait
