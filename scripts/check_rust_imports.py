"""Fail if the modules of the core crate import each other in a cycle.

Usage: ``python scripts/check_rust_imports.py [TOP_LEVEL_MODULE ...]``; the default is all modules.

Each path is followed through re-exports to the file that defines the item. A cycle is reported
between files, and between top-level modules. Test modules are ignored.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

type RustPath = tuple[str, ...]
type Graph = dict[RustPath, set[RustPath]]

SOURCE_DIRECTORY = Path(__file__).parents[1] / "rust" / "core" / "src"
COMMENT_OR_STRING = re.compile(r'//[^\n]*|"(?:\\.|[^"\\])*"', re.DOTALL)
INLINE_TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\n[^\n]*mod \w+ \{.*?^\}", re.MULTILINE | re.DOTALL)
USE_DECLARATION = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
QUALIFIED_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass
class Module:
    """The names that one source file refers to."""

    imports: dict[str, RustPath]
    """The path of each name that a ``use`` declaration binds."""
    references: list[RustPath]
    """Every path in the file, except re-exports that the file itself does not use."""


def expand_use_tree(tree: str) -> Iterator[str]:
    """Yield ``a::b`` and ``a::c`` for ``a::{b, c}``."""
    group = re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree)
    if group is None:
        yield from filter(None, map(str.strip, tree.split(",")))
        return
    items = ",".join(group[1] + item for item in expand_use_tree(group[2]))
    yield from expand_use_tree(tree[: group.start()] + items + tree[group.end() :])


def parse_module(source: str) -> Module:
    """Collect the imports and references of one file."""
    source = COMMENT_OR_STRING.sub("", INLINE_TEST_MODULE.sub("", source))
    body = USE_DECLARATION.sub("", source)
    module = Module({}, [tuple(path.split("::")) for path in QUALIFIED_PATH.findall(body)])
    for visibility, tree in USE_DECLARATION.findall(source):
        for item in expand_use_tree(tree):
            target, _, alias = item.partition(" as ")
            path = tuple(target.removesuffix("::self").split("::"))
            name = alias or path[-1]
            module.imports[name] = path
            if not visibility or re.search(rf"\b{re.escape(name)}\b", body):
                module.references.append(path)
    return module


def read_modules(source_directory: Path) -> dict[RustPath, Module]:
    """Parse every file of a crate. The crate root has the empty path."""
    modules = {}
    for file in sorted(source_directory.rglob("*.rs")):
        parts = file.relative_to(source_directory).with_suffix("").parts
        if "tests" not in parts:
            path = parts[:-1] if parts[-1] in {"lib", "mod"} else parts
            modules[path] = parse_module(file.read_text(encoding="utf-8"))
    return modules


def find_defining_module(modules: dict[RustPath, Module], scope: RustPath, path: RustPath) -> RustPath:
    """Resolve `path` in the module `scope`. Paths into other crates resolve to `scope` itself."""
    if not path:
        return scope
    name, rest = path[0], path[1:]
    relative_scopes = {"crate": (), "super": scope[:-1], "self": scope}
    if name in relative_scopes:
        return find_defining_module(modules, relative_scopes[name], rest)
    imported = modules[scope].imports.get(name)
    if (*scope, name) in modules and (rest or imported is None):
        return find_defining_module(modules, (*scope, name), rest)
    if imported is not None and (imported[0] != name or (*scope, name) in modules):
        return find_defining_module(modules, scope, imported + rest)
    return scope


def build_graph(modules: dict[RustPath, Module], depth: int | None) -> Graph:
    """The dependencies between modules, with paths truncated to `depth` components."""
    graph: Graph = defaultdict(set)
    for path, module in modules.items():
        for reference in module.references:
            dependency = find_defining_module(modules, path, reference)
            if dependency[:depth] != path[:depth]:
                graph[path[:depth]].add(dependency[:depth])
    return graph


def find_cycle(graph: Graph) -> list[RustPath] | None:
    """A cycle in which each module imports the next, if there is one."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return None


def main(selected_names: list[str]) -> None:
    """Exit with an error message if the selected top-level modules contain a cycle."""
    modules = read_modules(SOURCE_DIRECTORY)
    for depth in (None, 1):
        graph = build_graph(modules, depth)
        if selected_names:
            graph = {path: imports for path, imports in graph.items() if path and path[0] in selected_names}
        if cycle := find_cycle(graph):
            sys.exit("Import cycle: " + " -> ".join("::".join(path) or "crate" for path in cycle))


if __name__ == "__main__":
    main(sys.argv[1:])
