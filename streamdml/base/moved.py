"""The modules that stored pickles name, and where their contents are now."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "streamdml.auto": "streamdml",
    "streamdml.auto.learner": "streamdml",
    "streamdml.categories": "streamdml.base.categories",
    "streamdml.features": "streamdml.base.features",
    "streamdml.kafka.trouble": "streamdml.kafka.errors",
    "streamdml.metric": "streamdml",
    "streamdml.online.sparse": "streamdml",
    "streamdml.online.sparse.learner": "streamdml",
    "streamdml.online.window": "streamdml.online.migrations.pickles",
    "streamdml.regression": "streamdml",
    "streamdml.regression.learner": "streamdml",
    "streamdml.search.hybrid": "streamdml.search",
    "streamdml.search.ranker": "streamdml.search",
    "streamdml.storage": "streamdml.base.storage",
    "streamdml.storage.keys": "streamdml.base.storage.keys",
}


class _MovedModules(MetaPathFinder, Loader):
    """An importer that gives each old module the names of its new one."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(getattr, import_module(_MOVED[module.__name__]))


def install() -> None:
    sys.meta_path.append(_MovedModules())


def pickle_as_exported(package: Mapping[str, Any]) -> None:
    """Have pickles name a package's classes by their public path, which never moves."""
    for name in package["__all__"]:
        if (exported := package[name]).__name__ == name:
            exported.__module__ = package["__name__"]
