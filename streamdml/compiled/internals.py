"""All use of numba's private parts: lean functions, linking, caches, and short vectors."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from llvmlite import ir
from numba import config, typeof, types
from numba.core import caching, cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

Function = TypeVar("Function", bound=Callable[..., Any])

NO_C_WRAPPER = {"no_cfunc_wrapper": True}
# Without numba's runtime a loop can make no array, and pays for no counts of references.
NO_RUNTIME = {"_nrt": False}
INDEX = ir.IntType(32)


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a function that Python never calls."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)  # It uses no Python object.

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class LinkingCompiler(Compiler):  # type: ignore[misc]
    """numba's compiler, for a function that only other compiled functions call.

    numba optimises each function and makes machine code of it, and does both again in every
    function that links it in. Our loops nest six deep, so that would be most of compiling.
    """

    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkedLibrary(target.codegen(), "linked"), *rest)


class _Unwritten:
    def ensure_cache_path(self) -> None:
        """numba's own locators pass over a folder that they cannot write to."""


class _ReadOnlyCache(caching.FunctionCache):  # type: ignore[misc]
    class _impl_class(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = [
            type("Locator", (_Unwritten, each), {})
            for each in (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator)
        ]


def read_installed_cache(dispatcher: Any) -> None:
    """Have a function also load what another user, such as root, compiled for this install."""
    load_own = dispatcher._cache.load_overload

    def load(*key: Any) -> Any:
        try:
            return load_own(*key) or _ReadOnlyCache(dispatcher.py_func).load_overload(*key)
        except (PermissionError, NotADirectoryError, RuntimeError):  # It has no file, or no access.
            return None

    dispatcher._cache.load_overload = load


class _WholeTuple(types.NamedTuple):  # type: ignore[misc]
    """A named tuple that is one argument. numba would pass each field of each array by itself."""


@register_model(_WholeTuple)
class _WholeTupleModel(models.TupleModel):  # type: ignore[misc]
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


def type_of(value: Any) -> Any:
    """Return the type to compile for. That of a tuple of arrays is one that compiles sooner."""
    kind = typeof(value)
    return _WholeTuple(kind.types, type(value)) if type(kind) is types.NamedTuple else kind


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} lanes of {dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.count))


class Call:
    """One call, as it is being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds = signature.args
        self.result = context.get_value_type(signature.return_type)

    def like(self, place: int, model: int) -> Any:
        """Return an argument as lanes like those of another. A number fills them all."""
        value, kind, wanted = self.values[place], self.kinds[place], self.kinds[model]
        if isinstance(kind, Vector):
            return value
        number = self.context.cast(self.builder, value, kind, wanted.dtype)
        blank = self.context.get_value_type(wanted)(ir.Undefined)
        first = self.builder.insert_element(blank, number, INDEX(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(INDEX, wanted.count)(None))

    def array(self) -> Any:
        """Return the first argument, an array or bytes, with its `data`."""
        return self.context.make_array(self.kinds[0])(self.context, self.builder, self.values[0])

    def nothing(self) -> Any:
        return self.context.get_dummy_value()

    def address(self, vector: Any) -> Any:
        """Point into the first argument, an array, at the flat index in the second."""
        array, at = self.array(), self.values[1]
        for lane in (0, vector.count - 1) if config.BOUNDSCHECK else ():
            cgutils.do_boundscheck(
                self.context, self.builder, self.builder.add(at, at.type(lane)), array.nitems
            )
        cell = self.builder.gep(array.data, [at])
        return self.builder.bitcast(cell, vector.as_pointer())

    def intrinsic(self, name: str, *values: Any) -> Any:
        vector = values[0].type
        signature = ir.FunctionType(self.result, [value.type for value in values])
        name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, values)


def lowered(
    result: Callable[..., Any], emit: Callable[[Call], Any], first: Any = Vector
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
        lower_builtin(function, first, *rest)(lambda *parts: emit(Call(*parts)))
        return function

    return register
