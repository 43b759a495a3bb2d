"""Short vectors that stay in registers, for the loops that LLVM does not vectorise well alone.

Each function is written in NumPy, which says what it means. In compiled code it becomes LLVM's
vector instruction, which LLVM splits to fit any processor. Lanes take `+`, `-`, `*`, `&`, `|`, `~`
and comparisons, with other lanes or a number on the right. No comparison with NaN is true.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

Lanes = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# In one register.
DOUBLES = 8 if binding.get_host_cpu_features().get("avx512f") else 4

_INDEX = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} lanes of {dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.count))


class _Call:
    """One call, as it is being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds = signature.args
        self.result = context.get_value_type(signature.return_type)

    def like(self, place: int, model: int) -> Any:
        """Return an argument as lanes like those of another. A number fills them all."""
        value, kind, wanted = self.values[place], self.kinds[place], self.kinds[model]
        if isinstance(kind, _Vector):
            return value
        number = self.context.cast(self.builder, value, kind, wanted.dtype)
        blank = self.context.get_value_type(wanted)(ir.Undefined)
        first = self.builder.insert_element(blank, number, _INDEX(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(_INDEX, wanted.count)(None))

    def address(self, vector: Any) -> Any:
        """Point into the first argument, an array, at the flat index in the second."""
        array = self.context.make_array(self.kinds[0])(self.context, self.builder, self.values[0])
        cell = self.builder.gep(array.data, [self.values[1]])
        return self.builder.bitcast(cell, vector.as_pointer())

    def intrinsic(self, name: str, *values: Any) -> Any:
        vector = values[0].type
        signature = ir.FunctionType(self.result, [value.type for value in values])
        name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, values)


def _compiled(
    result: Callable[..., Any], emit: Callable[[_Call], Any], first: Any = _Vector
) -> Callable[[Function], Function]:
    """Register a function with numba: `result` gives a call's type, and `emit` its code."""

    def register(function: Function) -> Function:
        class Template(templates.AbstractTemplate):  # type: ignore[misc]
            key, prefer_literal = function, True

            def generic(self, kinds: Any, _: Any) -> Any:
                is_ours = isinstance(kinds[0], first)
                return templates.signature(result(*kinds), *kinds) if is_ours else None

        templates.infer_global(function, types.Function(Template))
        rest = [types.Any] * (result.__code__.co_argcount - 1)
        lower_builtin(function, first, *rest)(lambda *parts: emit(_Call(*parts)))
        return function

    return register


def _emit_load(call: _Call) -> Any:
    return call.builder.load(call.address(call.result), align=4)


def _emit_unpack(call: _Call) -> Any:
    data = call.context.make_array(call.kinds[0])(call.context, call.builder, call.values[0]).data
    doubles = call.builder.bitcast(data, call.result.as_pointer())
    return call.builder.load(call.builder.gep(doubles, [call.values[1]]), align=1)


def _emit_store(call: _Call) -> Any:
    call.builder.store(call.values[2], call.address(call.values[2].type), align=4)
    return call.context.get_dummy_value()


def _emit_first(call: _Call) -> Any:
    mask = call.builder.bitcast(call.values[0], ir.IntType(call.kinds[0].count))
    return call.builder.zext(call.builder.cttz(mask, cgutils.false_bit), call.result)


def _emit_total(call: _Call) -> Any:
    builder, lanes = call.builder, call.values[0]
    while (half := lanes.type.count // 2) > 0:
        picks = (ir.VectorType(_INDEX, half)([*range(at, at + half)]) for at in (0, half))
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, pick) for pick in picks))
    return builder.extract_element(lanes, _INDEX(0))


def _emit_comparison(sign: str) -> Callable[[_Call], Any]:
    def emit(call: _Call) -> Any:
        is_float = isinstance(call.kinds[0].dtype, types.Float)
        compare = call.builder.fcmp_ordered if is_float else call.builder.icmp_signed
        return compare(sign, call.values[0], call.like(1, 0))

    return emit


def _emit_operation(name: str) -> Callable[[_Call], Any]:
    return lambda call: getattr(call.builder, name)(call.values[0], call.like(1, 0))


@_compiled(lambda array, _, n: _Vector(array.dtype, n.literal_value), _emit_load, types.Array)
def load(array: NDArray[Any], at: int, count: int) -> Lanes:
    """Read `count` lanes, which must be a constant. Nothing checks that they are in the array."""
    return array.reshape(-1)[at : at + count].copy()


@_compiled(lambda packed, at: types.float64, _emit_unpack, types.Bytes)
def unpack(packed: bytes, at: int) -> float:
    """Read one double. `np.frombuffer` is not to be had in a loop that makes no array."""
    return float(np.frombuffer(packed)[at])


@_compiled(lambda array, at, lanes: types.none, _emit_store, types.Array)
def store(array: NDArray[Any], at: int, lanes: Lanes) -> None:
    array.reshape(-1)[at : at + len(lanes)] = lanes


@_compiled(
    lambda array, n: _Vector(array.dtype, n.literal_value),
    lambda call: call.result(None),
    types.Array,
)
def zeros(like: NDArray[Any], count: int) -> Lanes:
    return np.zeros(count, like.dtype)


@_compiled(
    lambda total, a, b: total,
    lambda call: call.intrinsic("fmuladd", call.values[1], call.like(2, 0), call.values[0]),
)
def add_product(total: Lanes, a: Lanes, b: Any) -> Lanes:
    return np.asarray(total + a * b)


@_compiled(lambda lanes: lanes, lambda call: call.builder.fdiv(call.result(1.0), call.values[0]))
def inverse(lanes: Lanes) -> Lanes:
    return 1 / lanes


@_compiled(
    lambda mask, a, b: a,
    lambda call: call.builder.select(call.values[0], call.values[1], call.like(2, 1)),
)
def where(mask: Lanes, chosen: Lanes, other: Any) -> Lanes:
    return np.where(mask, chosen, other)


@_compiled(
    lambda floats: _Vector(types.int32, floats.count),
    lambda call: call.builder.bitcast(call.values[0], call.result),
)
def bits(floats: Lanes) -> Lanes:
    return floats.view(np.int32)


@_compiled(
    lambda integers: _Vector(types.float32, integers.count),
    lambda call: call.builder.sitofp(call.values[0], call.result),
)
def singles(integers: Lanes) -> Lanes:
    return integers.astype(np.float32)


@_compiled(
    lambda integers: integers.dtype,
    lambda call: call.intrinsic("vector.reduce.smin", call.values[0]),
)
def least(integers: Lanes) -> Any:
    return integers.min()


@_compiled(lambda lanes: lanes.dtype, _emit_total)
def total(lanes: Lanes) -> float:
    """Add up by halves, which is the same order wherever this is compiled."""
    return float(lanes.sum())


@_compiled(lambda mask: types.int64, _emit_first)
def first(mask: Lanes) -> int:
    """Return the first lane that is true, or their count if none is."""
    return int(np.append(mask, True).argmax())


_compiled(lambda mask: mask, lambda call: call.builder.not_(call.values[0]))(operator.invert)
for _function, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.or_, "or_"),
    (operator.and_, "and_"),
):
    _compiled(lambda a, b: a, _emit_operation(_name))(_function)
for _function, _name in (
    (operator.eq, "=="),
    (operator.ne, "!="),
    (operator.lt, "<"),
    (operator.gt, ">"),
):
    _compiled(lambda a, b: _Vector(types.boolean, a.count), _emit_comparison(_name))(_function)
