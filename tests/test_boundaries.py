"""The layers of the package: what each may import, and what it may know of the others."""

import ast
import functools
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

from streamdml.stream.catalog import LEARNERS
from tests import helpers

ROOT = Path(__file__).parent.parent
SOURCES = {
    path.relative_to(ROOT / "streamdml").as_posix(): path.read_text("utf-8")
    for path in (ROOT / "streamdml").rglob("*.py")
}
LEARNER_PACKAGES = {"online", "search"}
ABOVE_THE_LEARNERS = {"stream", "kafka", "service", "cli"}
# The catalogue names the learners, the demo shows three, and one more is only compiled.
MAY_IMPORT_LEARNERS = {"stream/catalog.py", "cli/demo_runs.py", "stream/warm_up/runs.py"}
KAFKA_INTERNALS, NUMBA_INTERNALS = "kafka/internals.py", "compiled/internals.py"
# These are documented, despite their underscores.
OTHER_LIBRARIES = {"_asdict", "_fields", "_replace", "_exit", "_get_params"}
PUBLIC_KAFKA = r"kafka(\.(admin|errors|coordinator\.assignors\.\w+))?\.\w+"


def package_of(file):
    return file.split("/")[0].removesuffix(".py")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@functools.cache
def nodes_of(source):
    unread = ast.Name | ast.Constant | ast.expr_context | ast.arg
    return [node for node in ast.walk(ast.parse(source)) if not isinstance(node, unread)]


def nodes(sources):
    for file, source in sources.items():
        yield from ((file, node) for node in nodes_of(source))


def imports(sources):
    """Yield each file with the full name of each thing that it imports."""
    for file, node in nodes(sources):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((file, start + each.name) for each in node.names)


def attributes(sources):
    """Yield each file with what it takes an attribute of, the attribute, and whether it sets it."""
    for file, node in nodes(sources):
        if isinstance(node, ast.Attribute):
            yield file, ast.unparse(node.value), node.attr, isinstance(node.ctx, ast.Store)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            for name in node.args[1:2]:
                if isinstance(name, ast.Constant):
                    yield file, ast.unparse(node.args[0]), name.value, False


def foreign_private_names(sources):
    """Types are not known, so a name is foreign if a package that is imported has it too."""
    owners, own = defaultdict(set), ("self", "cls", "super()")
    for file, node in nodes(sources):
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            targets = [member, getattr(member, "target", None), *getattr(member, "targets", ())]
            for target in targets:
                owners[getattr(target, "name", getattr(target, "id", ""))].add(file)
    for file, of, name, is_set in attributes(sources):
        if is_set and of in own:
            owners[name].add(file)
    reachable = defaultdict(set)
    for file, name in imports(sources):
        if name.startswith("streamdml."):
            reachable[package_of(file)].add(name.split(".")[1])

    found = [
        (file, name) for file, name in imports(sources) if any(map(is_private, name.split(".")))
    ]
    for file, of, name, _ in attributes(sources):
        may_be_foreign = name in OTHER_LIBRARIES or file in (KAFKA_INTERNALS, NUMBA_INTERNALS)
        if is_private(name) and not may_be_foreign:
            package, packages = package_of(file), set(map(package_of, owners[name]))
            is_ambiguous = of not in own and bool(packages & reachable[package] - {package})
            if package not in packages or is_ambiguous:
                found.append((file, f"{of}.{name}"))
    return found


def learner_classes_known_above(sources):
    """Find what could tell one learner from another: an import of it, its name, or a class test."""
    above = {file: text for file, text in sources.items() if package_of(file) in ABOVE_THE_LEARNERS}
    names = {kind.__name__ for kind in LEARNERS.values()}
    found = [
        (file, name)
        for file, name in imports(above)
        if file not in MAY_IMPORT_LEARNERS
        and name.startswith("streamdml.")
        and (name.split(".")[1] in LEARNER_PACKAGES or name.split(".")[-1] in names)
    ]
    for file, node in nodes(above):
        is_class_test = isinstance(node, ast.Compare | ast.MatchClass) or (
            isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
        )
        if is_class_test and names & set(re.findall(r"\w+", ast.unparse(node))):
            found.append((file, ast.unparse(node)))
    return found


def circle_of_imports(sources):
    """Return one circle among the modules, if any. Imports for types and in functions count."""
    modules = {
        file: f"streamdml.{file}".removesuffix(".py").replace("/", ".").removesuffix(".__init__")
        for file in sources
    }
    graph = {module: set() for module in modules.values()}
    for file, name in imports({file: sources[file] for file in modules}):
        module = name if name in graph else name.rpartition(".")[0]
        graph[modules[file]] |= {module} & graph.keys()
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_there_is_no_circle_of_imports():
    assert not circle_of_imports(SOURCES)


@pytest.mark.parametrize("start", ["if TYPE_CHECKING:", "def later():"])
def test_a_hidden_circle_is_found(start):
    file, line = "stream/engine.py", f"{start} from streamdml.stream import checkpoint"
    assert "streamdml.stream.engine" in circle_of_imports(SOURCES | {file: SOURCES[file] + line})


def test_imports_point_one_way():
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    rows = re.findall(r"^\| ((?:`\w+(?:/|\.py)`,? )+)\|", page, re.MULTILINE)
    layers = [package_of(name) for row in rows for name in re.findall(r"`(.+?)`", row)]
    assert set(layers) == {package_of(file) for file in SOURCES} - {"__init__", "__main__"}
    wrong = []
    for file, name in imports(SOURCES):
        own, (top, *rest) = package_of(file), name.split(".")
        if own in layers and top == "streamdml":
            allowed = [own] if own == "compiled" else layers[: layers.index(own) + 1]
            wrong += [(file, name)] * (rest[0] not in allowed)
    assert not wrong


def test_no_package_uses_the_private_names_of_another():
    assert not foreign_private_names(SOURCES)


def test_nothing_above_the_learners_knows_their_classes():
    assert not learner_classes_known_above(SOURCES)


def test_one_module_has_the_private_parts_of_numba():
    used = [file for file, name in imports(SOURCES) if re.match(r"numba\.core\.(?!event$)", name)]
    assert set(used) == {NUMBA_INTERNALS}


def test_one_module_has_the_private_parts_of_kafka_python():
    used = [(file, name) for file, name in imports(SOURCES) if name.startswith("kafka.")]
    assert {file for file, name in used if not re.fullmatch(PUBLIC_KAFKA, name)} == {
        KAFKA_INTERNALS
    }


@pytest.mark.parametrize(
    ("check", "file", "line"),
    [
        (foreign_private_names, "stream/shard.py", "learner._core"),
        (foreign_private_names, "stream/gathering.py", "ranker._features"),
        (foreign_private_names, "stream/engine.py", "self._query(x)"),
        (foreign_private_names, "cli/fit.py", "getattr(solver, '_takes')"),
        (foreign_private_names, "kafka/member.py", "consumer._coordinator"),
        (foreign_private_names, "neighbors/knn.py", "from sklearn.utils import _safe_indexing"),
        (learner_classes_known_above, "kafka/lone.py", "from streamdml import OnlineRCA"),
        (
            learner_classes_known_above,
            "cli/learn.py",
            "from streamdml.online import lmnn",
        ),
        (learner_classes_known_above, "stream/catalog.py", "isinstance(x, FeedbackRanker)"),
        (learner_classes_known_above, "stream/engine.py", "model.name == 'AutoMetric'"),
    ],
)
def test_the_checks_find_a_breach(check, file, line):
    assert [found for found, _ in check(SOURCES | {file: SOURCES[file] + line})] == [file]


def test_every_exported_learner_has_a_name_for_the_commands():
    assert set(helpers.LEARNERS) < set(LEARNERS.values())
