"""Short vectors that stay in registers, for the loops that LLVM does not vectorise well alone.

Each function is written in NumPy, which says what it means. In compiled code it becomes LLVM's
vector instruction, which LLVM splits to fit any processor. Lanes take `+`, `-`, `*`, `&`, `|`, `~`
and comparisons, with other lanes or a number on the right. No comparison with NaN is true.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numpy.typing import NDArray

from streamdml.compiled.internals import INDEX, Call, Vector, lowered

Lanes = NDArray[Any]

# In one register.
DOUBLES = 8 if binding.get_host_cpu_features().get("avx512f") else 4


def _emit_load(call: Call) -> Any:
    return call.builder.load(call.address(call.result), align=4)


def _emit_unpack(call: Call) -> Any:
    data = call.array().data
    doubles = call.builder.bitcast(data, call.result.as_pointer())
    return call.builder.load(call.builder.gep(doubles, [call.values[1]]), align=1)


def _emit_store(call: Call) -> Any:
    call.builder.store(call.values[2], call.address(call.values[2].type), align=4)
    return call.nothing()


def _emit_first(call: Call) -> Any:
    mask = call.builder.bitcast(call.values[0], ir.IntType(call.kinds[0].count))
    return call.builder.zext(call.builder.cttz(mask, ir.IntType(1)(0)), call.result)


def _emit_total(call: Call) -> Any:
    builder, lanes = call.builder, call.values[0]
    while (half := lanes.type.count // 2) > 0:
        picks = (ir.VectorType(INDEX, half)([*range(at, at + half)]) for at in (0, half))
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, pick) for pick in picks))
    return builder.extract_element(lanes, INDEX(0))


def _emit_shortened(call: Call) -> Any:
    whole = ir.VectorType(INDEX, call.kinds[0].count)
    rounded = call.builder.add(call.builder.bitcast(call.values[0], whole), whole(0x8000))
    return call.builder.trunc(call.builder.lshr(rounded, whole(16)), call.result)


def _emit_widened(call: Call) -> Any:
    whole = ir.VectorType(INDEX, call.kinds[0].count)
    shifted = call.builder.shl(call.builder.zext(call.values[0], whole), whole(16))
    return call.builder.bitcast(shifted, call.result)


def _emit_comparison(sign: str) -> Callable[[Call], Any]:
    def emit(call: Call) -> Any:
        is_float = isinstance(call.kinds[0].dtype, types.Float)
        compare = call.builder.fcmp_ordered if is_float else call.builder.icmp_signed
        return compare(sign, call.values[0], call.like(1, 0))

    return emit


def _emit_operation(name: str) -> Callable[[Call], Any]:
    return lambda call: getattr(call.builder, name)(call.values[0], call.like(1, 0))


@lowered(lambda array, _, n: Vector(array.dtype, n.literal_value), _emit_load, types.Array)
def load(array: NDArray[Any], at: int, count: int) -> Lanes:
    """Read `count` lanes, which must be a constant. Only NUMBA_BOUNDSCHECK checks the end."""
    return array.reshape(-1)[at : at + count].copy()


@lowered(lambda packed, at: types.float64, _emit_unpack, types.Bytes)
def unpack(packed: bytes, at: int) -> float:
    """Read one double. `np.frombuffer` is not to be had in a loop that makes no array."""
    return float(np.frombuffer(packed)[at])


@lowered(lambda array, at, lanes: types.none, _emit_store, types.Array)
def store(array: NDArray[Any], at: int, lanes: Lanes) -> None:
    array.reshape(-1)[at : at + len(lanes)] = lanes


@lowered(
    lambda array, n: Vector(array.dtype, n.literal_value),
    lambda call: call.result(None),
    types.Array,
)
def zeros(like: NDArray[Any], count: int) -> Lanes:
    return np.zeros(count, like.dtype)


@lowered(
    lambda total, a, b: total,
    lambda call: call.intrinsic("fmuladd", call.values[1], call.like(2, 0), call.values[0]),
)
def add_product(total: Lanes, a: Lanes, b: Any) -> Lanes:
    return np.asarray(total + a * b)


@lowered(lambda lanes: lanes, lambda call: call.builder.fdiv(call.result(1.0), call.values[0]))
def inverse(lanes: Lanes) -> Lanes:
    return 1 / lanes


@lowered(
    lambda mask, a, b: a,
    lambda call: call.builder.select(call.values[0], call.values[1], call.like(2, 1)),
)
def where(mask: Lanes, chosen: Lanes, other: Any) -> Lanes:
    return np.where(mask, chosen, other)


@lowered(
    lambda floats: Vector(types.int32, floats.count),
    lambda call: call.builder.bitcast(call.values[0], call.result),
)
def bits(floats: Lanes) -> Lanes:
    return floats.view(np.int32)


@lowered(
    lambda integers: Vector(types.float32, integers.count),
    lambda call: call.builder.sitofp(call.values[0], call.result),
)
def singles(integers: Lanes) -> Lanes:
    return integers.astype(np.float32)


@lowered(lambda floats: Vector(types.uint16, floats.count), _emit_shortened)
def shortened(floats: Lanes) -> Lanes:
    """Round singles to their leading 16 bits, which is the format bfloat16."""
    return ((floats.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


@lowered(lambda shorts: Vector(types.float32, shorts.count), _emit_widened)
def widened(shorts: Lanes) -> Lanes:
    return (shorts.astype(np.uint32) << 16).view(np.float32)


@lowered(
    lambda integers: integers.dtype,
    lambda call: call.intrinsic("vector.reduce.smin", call.values[0]),
)
def least(integers: Lanes) -> Any:
    return integers.min()


@lowered(lambda lanes: lanes.dtype, _emit_total)
def total(lanes: Lanes) -> float:
    """Add up by halves, which is the same order wherever this is compiled."""
    return float(lanes.sum())


@lowered(lambda mask: types.int64, _emit_first)
def first(mask: Lanes) -> int:
    """Return the first lane that is true, or their count if none is."""
    return int(np.append(mask, True).argmax())


lowered(lambda mask: mask, lambda call: call.builder.not_(call.values[0]))(operator.invert)
for _function, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.or_, "or_"),
    (operator.and_, "and_"),
):
    lowered(lambda a, b: a, _emit_operation(_name))(_function)
for _function, _name in (
    (operator.eq, "=="),
    (operator.ne, "!="),
    (operator.lt, "<"),
    (operator.gt, ">"),
):
    lowered(lambda a, b: Vector(types.boolean, a.count), _emit_comparison(_name))(_function)
