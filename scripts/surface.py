"""Write the listing of the public interface: python -m scripts.surface

tests/test_surface.py holds the code to that listing, and the site's reference has a page for each
name in it.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import typer

from streamdml.base.model.protocol import Model, Plottable, Predictor, Servable
from streamdml.cli import app

ROOT = Path(__file__).resolve().parent.parent
LISTING = ROOT / "docs" / "reference" / "surface.txt"
_SUBPACKAGES = "batch", "neighbors", "search", "evaluation", "kafka"
PACKAGES = ["streamdml", *(f"streamdml.{name}" for name in _SUBPACKAGES)]
# scikit-learn's own conventions, as are the methods that an estimator inherits from it.
_CONVENTIONAL = {"feature_names_in_", "n_features_in_"}
# What the engine and the service call is not for users.
_PLUMBING = {*dir(Model), *Model.__annotations__, *dir(Servable), *dir(Plottable), *dir(Predictor)}
_PLUMBING -= {"metric", "learn_one", "answer"}


def exports() -> Iterator[tuple[str, Any]]:
    for package in map(importlib.import_module, PACKAGES):
        for name in sorted(package.__all__, key=str.lower):
            yield f"{package.__name__}.{name}", getattr(package, name)


def own_bases(thing: Any) -> list[type]:
    """A class and those of its bases that are not another library's."""
    return [base for base in getattr(thing, "__mro__", ()) if _is_ours(base)]


def members(thing: Any) -> dict[str, Any]:
    """The public methods and properties, by name."""
    found = {}
    for base in reversed(own_bases(thing)):
        fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
        plain = {name for name in options(thing) if vars(base).get(name) is None}
        plain |= _PLUMBING if Model in thing.__mro__ else set()
        for name in vars(base).keys() - plain - {field.name for field in fields}:
            member = getattr(thing, name, None)
            # scikit-learn adds methods of its own to a subclass.
            if (name == "__call__" or not name.startswith("_")) and _is_ours(member):
                found[name] = member
    return dict(sorted(found.items()))


def attributes(thing: Any) -> list[str]:
    """The public attributes that an object sets on itself, other than its options."""
    found = described(thing, "Attributes").union(*map(_assigned, own_bases(thing)))
    return sorted(found - {*options(thing), *members(thing), *_CONVENTIONAL})


def options(thing: Any) -> list[str]:
    return [] if _is_error(thing) else list(inspect.signature(thing).parameters)


def described(thing: Any, section: str) -> set[str]:
    """The names that a section describes, in the docstrings of `thing` and its bases."""
    names = set()
    for owner in own_bases(thing) or [thing]:
        for part in inspect.cleandoc(owner.__doc__ or "").split("\n\n"):
            if part.startswith(f"{section}\n---"):
                lines = re.findall(r"^(\w.*)\n ", part, re.MULTILINE)
                names.update(name for line in lines for name in line.split(", "))
    return names


def listing() -> str:
    lines = ["# The public interface. `python -m scripts.surface` writes this file."]
    for name, thing in exports():
        lines += ["", _heading(name, thing)]
        for member, value in members(thing).items():
            lines.append(f"    {member}{_call(value) if callable(value) else _fields(value)}")
        lines += [f"    {attribute}" for attribute in attributes(thing)]
    program = typer.main.get_command(app)
    lines += ["", "$ streamdml", *(f"    {_flag(each)}" for each in program.params)]
    for name, command in sorted(program.commands.items()):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        lines += ["", " ".join(["$ streamdml", name, *(a.metavar or a.name for a in arguments)])]
        lines += sorted(f"    {_flag(each)}" for each in command.params if each not in arguments)
    return "\n".join(lines) + "\n"


@functools.cache
def _class_sources() -> dict[str, list[ast.ClassDef]]:
    """`inspect` cannot find the source of a class that has its public path as its module."""
    found = defaultdict(list)
    for path in (ROOT / "streamdml").rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                found[node.name].append(node)
    return found


def _assigned(kind: type) -> set[str]:
    return {
        node.attr
        for source in _class_sources()[kind.__name__]
        for node in ast.walk(source)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
        and not node.attr.startswith("_")
    }


def _heading(name: str, thing: Any) -> str:
    return f"{name}: {thing.__base__.__name__}" if _is_error(thing) else name + _call(thing)


def _call(function: Any) -> str:
    """The signature without its types."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{inspect.Signature(bare)}{_fields(function)}"


def _fields(member: Any) -> str:
    """The fields of the named tuple that a method or a property returns, if it does."""
    returned = getattr(getattr(member, "fget", member), "__annotations__", {}).get("return")
    records = [kind for kind in (returned, *get_args(returned)) if hasattr(kind, "_fields")]
    return "".join(f"  # fields: {', '.join(record._fields)}" for record in records)


def _flag(option: Any) -> str:
    names = " / ".join(option.opts + option.secondary_opts)
    if option.required:
        return f"{names} (required)"
    return names if option.default is None or option.is_flag else f"{names}={option.default}"


def _is_ours(thing: Any) -> bool:
    """A constant has no module, and counts as ours."""
    module = getattr(getattr(thing, "fget", thing), "__module__", "streamdml")
    return module is not None and module.startswith("streamdml")


def _is_error(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Exception)


if __name__ == "__main__":
    LISTING.write_text(listing(), "utf-8")
