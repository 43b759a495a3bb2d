"""Compiling a function only as far as its callers need. This has all use of numba's private code.

numba optimises each function and makes machine code of it, and does both again in every function
that links it in. Our loops nest six deep, so that was most of the time that compiling took.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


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
    """numba's compiler, for a function that only other compiled functions call."""

    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkedLibrary(target.codegen(), "linked"), *rest)
