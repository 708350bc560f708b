"""Imports point down the layers, and never go round in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import torchtubes

ROOT = Path(torchtubes.__file__).parent
LAYERS = [
    "__main__ cli",
    "__init__ api demo bench batch",
    "training export evaluation review viz",
    "learning masks",
    "extraction discovery",
    "annotations",
    "streaming",
    "motion appearance segmentation proposals tracking",
    "io",
    "ops runtime tubes sparse result_file",
    "atomic errors progress schema settings threads version",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
MODULES = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}


def imported(path):
    """The package's own modules that the file imports, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                name = alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}"
                choices = [f"{own}{end}" for own in (name, name.rpartition(".")[0]) for end in ("", ".__init__")]
                yield from [choice for choice in choices if choice in MODULES][:1]


IMPORTS = {name: set(imported(path)) for name, path in MODULES.items()}


def part_of(module):
    return module.split(".")[1]


def test_imports_point_down():
    assert set(map(part_of, MODULES)) == DEPTH.keys()
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert ("torchtubes.tubes", "torchtubes.sparse") in pairs
    assert [pair for pair in pairs if DEPTH[part_of(pair[0])] > DEPTH[part_of(pair[1])]] == []


def test_neither_modules_nor_parts_of_one_layer_import_each_other():
    parts = {part: set() for part in DEPTH}
    for module, others in IMPORTS.items():
        parts[part_of(module)] |= set(map(part_of, others)) - {part_of(module)}
    for graph in IMPORTS, parts:
        assert set(TopologicalSorter(graph).static_order()) == graph.keys()  # it raises at a circle, and names it
