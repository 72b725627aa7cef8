"""The package has no import cycles, including deferred and ``TYPE_CHECKING`` imports."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import riata

PACKAGE_DIRECTORY = Path(riata.__file__).parent

# Each layer may import only itself and those before it.
LAYERS = [
    "_riata",
    "_runtime",
    "_formatting",
    "_validation",
    "_distributed",
    "_prediction",
    "_model_selection",
    "_moments",
    "_solver",
    "_diagnostics",
    "_estimators",
    "_inspection",
    "_export",
    "plot",
    "",  # riata/__init__.py
]


def parse_import_graph(directory):
    """Maps each module of the package in ``directory`` to the modules of that package that it imports."""
    files = {}
    for file in directory.rglob("*.py*"):
        if file.suffix in (".py", ".pyi"):
            parts = file.relative_to(directory.parent).with_suffix("").parts
            files[".".join(parts).removesuffix(".__init__")] = file
    graph = {}
    for module, file in files.items():
        package = ".".join(file.relative_to(directory.parent).parent.parts)
        imported = set()
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{source}.{alias.name}" for alias in node.names]
                imported.update(name if name in files else source for name in names)
        graph[module] = imported & files.keys()
    return graph


def get_layer_index(module):
    return LAYERS.index(module.partition(".")[2].partition(".")[0])


def test_modules_have_no_cycle():
    graph = parse_import_graph(PACKAGE_DIRECTORY)
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("riata._riata") < order.index("riata._solver.solver") < order.index("riata")


def test_no_module_imports_higher_layer():
    violations = [
        (module, imported)
        for module, imports in parse_import_graph(PACKAGE_DIRECTORY).items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


@pytest.mark.parametrize(
    "source",
    [
        "import package.first",
        "from package import first",
        "from .first import name",
        "def function():\n    from package.first import name",
        "if TYPE_CHECKING:\n    from package.first import name",
    ],
)
def test_cycle_is_detected(source, tmp_path):
    directory = tmp_path / "package"
    directory.mkdir()
    (directory / "first.py").write_text("from package.second import name")
    (directory / "second.py").write_text(source)
    with pytest.raises(CycleError):
        TopologicalSorter(parse_import_graph(directory)).prepare()
