"""Imports point down the layers of `docs/architecture.md`, also inside functions and under TYPE_CHECKING."""

import ast
import graphlib
import importlib.util
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = "the stages' folders"
LAYERS = [
    ["cli"],
    ["search"],
    ["flows"],
    ["tasks.study"],
    ["tasks.pipeline"],
    [STAGES],
    ["tasks.engine"],
    ["model.retrieval"],
    ["model.network", "model.encoders", "media", "storage"],
    ["base"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
SELF_CONTAINED = ("model", "media", "storage")


def part_of(module):
    names = module.split(".")
    return ".".join(names[: 2 if names[0] in ("tasks", "model") else 1])


@pytest.fixture(scope="module")
def imports():
    """Each module of ours with each one that it imports."""
    packages = {part.partition(".")[0] for part in DEPTH} - {STAGES}
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for package in packages
        for file in (ROOT / package).rglob("*.py")
    }
    found = set()
    for module, file in files.items():
        package = ".".join(["mamba_vmr", *file.relative_to(ROOT).parent.parts])
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{origin}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in (name.removeprefix("mamba_vmr.") for name in names if name.startswith("mamba_vmr.")):
                found.add((module, name if name in files else name.rpartition(".")[0]))
    assert ("cli.main", "base.errors") in found
    return sorted(found)


def test_imports_point_down(imports):
    def allowed(module, imported):
        package = module.partition(".")[0]
        if package in SELF_CONTAINED and imported.partition(".")[0] not in (package, "base"):
            return False
        return DEPTH.get(part_of(module), DEPTH[STAGES]) <= DEPTH.get(part_of(imported), DEPTH[STAGES])

    assert [pair for pair in imports if not allowed(*pair)] == []


@pytest.mark.parametrize("node_of", [str, part_of], ids=["modules", "folders"])
def test_there_is_no_circle(imports, node_of):
    graph = defaultdict(set)
    for module, imported in imports:
        graph[node_of(module)] |= {node_of(imported)} - {node_of(module)}
    graphlib.TopologicalSorter(graph).prepare()
